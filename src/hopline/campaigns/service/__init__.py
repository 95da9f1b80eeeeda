"""The use cases of campaigns: creating them, managing them, and getting their results."""
