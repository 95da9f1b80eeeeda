"""Tags: listing them with their totals, and renaming, merging and removing them."""
