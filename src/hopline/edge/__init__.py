"""The public port: redirects and the pages that visitors see."""
