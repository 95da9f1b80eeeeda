"""The types for clicks: batches on their way into the click store, and reports on them."""
