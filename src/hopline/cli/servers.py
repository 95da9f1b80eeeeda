"""The commands that run servers: `serve`, the single roles of a cluster, and `demo`."""

import os
import secrets
import shlex
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hopline.cli.options import Data
from hopline.cli.output import given

if TYPE_CHECKING:
    from hopline.supervisor.roles import Started

Host = Annotated[
    str | None, typer.Option(help="The address that visitors reach.", show_default="127.0.0.1")
]
Port = Annotated[
    int | None,
    typer.Option(min=0, max=65535, help="The port that visitors reach.", show_default="8080"),
]
AdminHost = Annotated[
    str | None,
    typer.Option(help="The address of the console and the API.", show_default="127.0.0.1"),
]
AdminPort = Annotated[
    int | None,
    typer.Option(
        min=0, max=65535, help="The port of the console and the API.", show_default="8081"
    ),
]
Workers = Annotated[
    int | None,
    typer.Option(
        min=1,
        help="The number of edge processes, which redirect visitors.",
        show_default="the cores less one",
    ),
]
# Every role takes the same options, so that one command line serves for all.
UnusedText = Annotated[str | None, typer.Option(hidden=True)]
UnusedNumber = Annotated[int | None, typer.Option(hidden=True)]


def serve(
    data: Data = None,
    host: Host = None,
    port: Port = None,
    admin_host: AdminHost = None,
    admin_port: AdminPort = None,
    workers: Workers = None,
) -> None:
    """Serve short links and the API, and count clicks.

    `edge`, `admin` and `worker` each run one part of this, and accept the same options.

    Examples:
      hopline serve
      hopline serve --data /var/lib/hopline --host 0.0.0.0 --port 9000
    """
    from hopline.settings_loader import load_settings
    from hopline.supervisor.roles import run_everything

    settings = load_settings(
        data=data,
        host=host,
        port=port,
        admin_host=admin_host,
        admin_port=admin_port,
        workers=workers,
    )
    run_everything(settings, partial(_announce, settings.data))


def edge(
    data: Data = None,
    host: Host = None,
    port: Port = None,
    admin_host: UnusedText = None,
    admin_port: UnusedNumber = None,
    workers: Workers = None,
) -> None:
    """Serve short links only.

    Examples:
      hopline edge --host 0.0.0.0 --workers 4
    """
    from hopline.settings_loader import load_settings
    from hopline.supervisor.roles import run_edges

    run_edges(load_settings(data=data, host=host, port=port, workers=workers))


def admin(
    data: Data = None,
    host: UnusedText = None,
    port: Annotated[int | None, typer.Option(hidden=True, min=0, max=65535)] = None,
    admin_host: AdminHost = None,
    admin_port: AdminPort = None,
    workers: UnusedNumber = None,
) -> None:
    """Serve the console and the API only.

    Without ClickHouse it also does the worker's jobs.

    Examples:
      hopline admin --admin-host 10.0.0.5
    """
    from hopline.settings_loader import load_settings
    from hopline.supervisor.roles import run_admin

    settings = load_settings(data=data, port=port, admin_host=admin_host, admin_port=admin_port)
    run_admin(settings, partial(_announce, settings.data))


def worker(
    data: Data = None,
    host: UnusedText = None,
    port: UnusedNumber = None,
    admin_host: UnusedText = None,
    admin_port: UnusedNumber = None,
    workers: UnusedNumber = None,
) -> None:
    """Store clicks and do the background jobs only.

    It needs ClickHouse.

    Examples:
      hopline worker --data /var/lib/hopline
    """
    from hopline.settings_loader import load_settings
    from hopline.supervisor.roles import run_worker

    run_worker(load_settings(data=data))


def demo(
    host: Host = None, port: Port = None, admin_host: AdminHost = None, admin_port: AdminPort = None
) -> None:
    """Look around the console, with made-up links and clicks.

    It serves a month of clicks from a temporary folder, which it deletes when it stops. It prints a
    password for the console, and reads no settings.

    Examples:
      hopline demo --port 9000 --admin-port 9001
    """
    from hopline.ops.demo import EMAIL, seed
    from hopline.settings import Settings
    from hopline.supervisor.roles import run_everything

    password = secrets.token_urlsafe(12)

    def announce(started: "Started") -> None:
        typer.echo(
            "The demo is running. Its links and clicks are made up, and Ctrl-C throws all away.\n"
            f"  Console   {started.admin_url}/\n"
            f"  Email     {EMAIL}\n"
            f"  Password  {password}"
        )

    flags = {"host": host, "port": port, "admin_host": admin_host, "admin_port": admin_port}
    with tempfile.TemporaryDirectory(prefix="hopline-demo-") as folder:
        # The operator's settings are not loaded, because they may name a real installation.
        settings = Settings(
            data=Path(folder), workers=1, log_level="warning", **given(flags.items())
        )
        seed(settings, password)
        run_everything(settings, announce)


def _announce(data: Path, started: "Started") -> None:
    """Print the server's addresses and, at its first start, what to try next."""
    lines = [
        "Hopline is running. Ctrl-C stops it.",
        f"  Short links  {started.public_url}/",
        f"  Console      {started.admin_url}/",
        f"  API          {started.admin_url}/api/v1/openapi.json",
        f"  Data         {data}",
    ]
    if started.setup_url:
        lines += [
            "",
            "Make the first administrator at this one-time address:",
            f"  {started.setup_url}",
        ]
    if started.is_first_start:
        command = _own_command()
        option = "" if data == Path("hopline-data") else f" --data {shlex.quote(str(data))}"
        lines += [
            "",
            "Next, in another terminal in this folder:",
            f"  {command} shorten{option} https://example.com/a/long/page",
            "Open the link that it prints in a browser, then see the click:",
            f"  {command} stats{option}",
            f"The API takes the key in {data / 'token'}.",
        ]
    typer.echo("\n".join(lines))


def _own_command() -> str:
    """Return what the user must type to run Hopline, which is a path unless it is on PATH."""
    program = Path(sys.argv[0]).absolute()
    if program.name != "hopline":
        return f"{shlex.quote(sys.executable)} -m hopline"
    if (found := shutil.which("hopline")) and program.samefile(found):
        return "hopline"
    return shlex.quote(
        os.path.relpath(program) if Path.cwd() in program.parents[1:] else sys.argv[0]
    )
