"""Lists and prints the API's records."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import typer

from hopline.logs import printable

Record = dict[str, Any]


def every(data: Path | None, path: str) -> list[Record]:
    from hopline.cli.client import call_api

    records, cursor = [], ""
    while cursor is not None:
        page = call_api(data, "GET", path, query={"limit": "1000", "cursor": cursor})
        records += page["items"]
        cursor = page["next_cursor"]
    return records


def member(path: str, record_id: str) -> str:
    if not record_id.isdecimal():
        raise typer.BadParameter("an id is a number, as `list` shows it")
    return f"{path}/{quote(record_id)}"


def show(records: Record | list[Record], columns: Sequence[str], as_json: bool) -> None:
    if as_json:
        typer.echo(json.dumps(records))
        return
    from rich.cells import cell_len, set_cell_size

    rows = [[column.upper() for column in columns]]
    records = records if isinstance(records, list) else [records]
    rows += [[printable(_text(record[column])) for column in columns] for record in records]
    widths = [max(map(cell_len, cells)) for cells in zip(*rows, strict=True)]
    for row in rows:
        typer.echo("  ".join(map(set_cell_size, row, widths)).rstrip())


def given(fields: Iterable[tuple[str, object]]) -> Record:
    return {name: value for name, value in fields if value is not None}


def _text(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ",".join(value) or "none"
    return "-" if value is None else str(value)
