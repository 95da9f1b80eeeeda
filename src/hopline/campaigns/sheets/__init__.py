"""Reads the sheets that users upload, and writes those that they download."""
