"""Reports that someone without an account can see, at a secret address."""
