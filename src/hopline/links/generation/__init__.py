"""Makes up codes."""
