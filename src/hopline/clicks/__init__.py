"""Clicks, from an edge's buffer to a report."""
