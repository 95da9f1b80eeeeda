"""Hopline, a link shortener. Its Python modules are internal and change without notice."""
