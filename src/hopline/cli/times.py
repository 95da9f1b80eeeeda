"""Times as people type them."""

from datetime import datetime

import typer


def parse_time(text: str) -> str:
    """As RFC 3339. A time without an offset is in this machine's zone, and a date is its start."""
    try:
        moment = datetime.fromisoformat(text.strip().upper())
        return (moment if moment.tzinfo else moment.astimezone()).isoformat()
    except (ValueError, OverflowError):
        raise typer.BadParameter("write 2030-01-31, or 2030-01-31T18:00+08:00") from None
