"""Sends events to other systems, in the Standard Webhooks format."""
