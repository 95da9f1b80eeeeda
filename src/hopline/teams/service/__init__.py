"""The services for teams and for their members."""
