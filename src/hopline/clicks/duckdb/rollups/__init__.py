"""Rollups: counts of clicks that are made ahead, so that a report need not read every click.

They cover the clicks up to an arrival number, and the worker moves that number on in steps. A
report adds the rollups of the whole hours in its range to the clicks that those leave out. So it is
exact however far the worker has come, and an older file needs no other conversion.

- `tables` says what each rollup counts.
- `builder` writes them, and keeps them true through changes of labels, retention and erasure.
- `coverage` divides a report's clicks into those that rollups cover and the rest.
- `top_links`, `tags` and `visitors` each answer one part of a report.
"""
