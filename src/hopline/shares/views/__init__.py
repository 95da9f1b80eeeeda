"""The console's pages for managing shares, and the page that their readers see."""
