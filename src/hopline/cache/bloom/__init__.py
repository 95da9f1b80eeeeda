"""A Bloom filter over all links' keys, which keeps a scan of unknown codes off the database.

The filter is made of pieces, each for one range of codes (`models.py`). So it is stored, and made
larger, one piece at a time. The worker saves it in the links database (`jobs.py`, `store.py`). An
edge loads it (`loading.py`) and adds what the change feed brings (`service.py`). In any doubt, an
edge reads every code and builds its own.

The saved filter has three parts:

- The *state* names the position in the change feed up to which the filter is complete.
- Each *piece* holds the keys of its range up to an earlier position.
- The *additions* list the keys in between. They are merged into the pieces from time to time, since
  rewriting every piece for a few new links would cost too much.
"""
