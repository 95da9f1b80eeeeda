"""Requests to services that the operator has named. Their addresses may hold a key."""

import httpx

TIMEOUT = 20.0


def open_client(url: str) -> httpx.Client:
    """Uses the environment's proxy, except on this machine."""
    is_local = httpx.URL(url).host in ("localhost", "127.0.0.1", "::1")
    return httpx.Client(timeout=TIMEOUT, trust_env=not is_local, headers={"User-Agent": "Hopline"})


def described(error: Exception) -> str:
    """Not the error's own message, which may quote the address."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return type(error).__name__
