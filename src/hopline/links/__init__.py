"""Targets, codes and links."""
