"""Puts the parts together. Each kind of process has a module, so it imports only its own."""
