"""The index by which a search finds a few links among millions without reading the others.

The index only proposes links. The conditions in `filters.py` still decide what a search finds.

| File | Job |
|---|---|
| `tokens.py` | turns links' text into tokens, and a search into terms |
| `engines.py` | stores the tokens in each engine's own full-text index |
| `progress.py` | says how far the index has come, and what has changed since |
| `steps.py` | reads the links and changes that the index has to take in next |
| `writer.py` | fills the index, follows edits, and purges what was erased |
| `reader.py` | finds the links that have a search's words |
"""
