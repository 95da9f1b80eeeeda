"""Campaigns: sheets of recipients, with a link for each row."""
