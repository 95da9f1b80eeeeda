"""Making and revoking shares, and building the reports that their readers get."""
