"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

Data = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The data folder.", show_default="hopline-data")
]
Domain = Annotated[
    str | None, typer.Option(metavar="HOST", help="A domain other than the default.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the API's JSON.")]
