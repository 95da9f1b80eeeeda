"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

Data = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The data folder.", show_default="hopline-data")
]
Json = Annotated[bool, typer.Option("--json", help="Print the API's JSON.")]
