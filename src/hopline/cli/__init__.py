"""The `hopline` command."""
