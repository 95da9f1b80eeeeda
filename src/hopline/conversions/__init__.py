"""Conversions, such as orders, and the sealed click ids that tie them to clicks."""
