"""The operator's commands: `backup`, `restore`, `migrate`, `copy` and `doctor`."""

import json
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hopline.cli.options import Data, Json
from hopline.core.errors import SetupError
from hopline.core.logs import configure_logs, printable
from hopline.core.service_urls import DATABASE_SCHEMES, ServiceUrl

if TYPE_CHECKING:
    from hopline.backups.models import Contents

MAX_SKIPPED_CODES = 10**15
PROGRESS_INTERVAL = 2.0  # In seconds.

Force = Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")]
AcceptLostClicks = Annotated[
    bool,
    typer.Option(
        "--accept-lost-clicks",
        help="Go on with an older clicks.duckdb, or with none. Links keep their totals. "
        "In a ClickHouse cluster, go on with a shard that is empty.",
    ),
]
SkipCodes = Annotated[
    int | None,
    typer.Option(
        min=0,
        max=MAX_SKIPPED_CODES,
        metavar="N",
        help="How many codes to skip. Give at least ten times the links made since the backup.",
        show_default="by the backup's age",
    ),
]

From = Annotated[
    str | None,
    typer.Option(
        "--from",
        metavar="URL",
        help="A links database on a server to copy instead, or @FILE with its URL.",
    ),
]

ConfirmClock = Annotated[
    bool,
    typer.Option(
        "--confirm-clock", help="Confirm the clock after a jump, so that retention resumes."
    ),
]


def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The file to write.")],
    force: Force = False,
    as_json: Json = False,
    data: Data = None,
) -> None:
    """Write the links, accounts, code key and clicks to one file.

    The server may be running.

    Examples:
      hopline backup /backups/monday.tar.gz
    """
    from hopline.backups.archive import Archive, saving
    from hopline.cli.client import connect

    if str(file) == "-":
        raise typer.BadParameter("a backup is checked on the disk, so it needs a file's name")
    _refuse_without_installation(data)
    with _cleaning_up_on_sigterm(), saving(file, may_replace=force) as temporary:
        with connect(data) as api, api.stream("POST", "/backups") as response:
            temporary.writelines(response.iter_bytes())
        size = temporary.tell()
        temporary.seek(0)
        archive = Archive(temporary, "what the server sent")
        archive.read_parts(lambda name, chunk: None)
    contents = archive.manifest.contents
    text = f"Backed up {_counts(contents)} to {file} ({size / 1e6:,.1f} MB)."
    _print_result(contents, {"file": str(file), "bytes": size}, [text], as_json)


def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file from `hopline backup`.")],
    skip_codes: SkipCodes = None,
    as_json: Json = False,
    data: Data = None,
) -> None:
    """Make a new data folder from a backup.

    The folder must be absent or empty.

    Examples:
      hopline restore /backups/monday.tar.gz --data /srv/hopline
    """
    from hopline.ops.restore import restore_folder
    from hopline.settings_loader import load_settings

    settings = load_settings(data=data)
    with _cleaning_up_on_sigterm():
        contents, skipped = restore_folder(settings, file, skip_codes, time.time)
    lines = [
        f"Restored {_counts(contents)} to {settings.data}, "
        f"as of {contents.taken_at:%Y-%m-%d %H:%M:%S %Z}.",
        f"New links skip {skipped:,} codes, which may have been handed out since.",
    ]
    _print_result(contents, {"data": str(settings.data), "skipped_codes": skipped}, lines, as_json)


def migrate(
    accept_lost_clicks: AcceptLostClicks = False, as_json: Json = False, data: Data = None
) -> None:
    """Bring the stores up to date, and say what changed.

    Starting a server does the same.

    Examples:
      HOPLINE_DATABASE_URL=postgresql://db/hopline hopline migrate
    """
    from hopline.ops import migrate as migration
    from hopline.settings_loader import load_settings

    settings = load_settings(data=data)
    if accept_lost_clicks:
        migration.accept_lost_clicks(settings, time.time)
    steps = migration.migrate_stores(settings)
    if as_json:
        typer.echo(json.dumps([step._asdict() for step in steps]))
        return
    for step in steps:
        typer.echo(f"{step.action:<10} {step.store}: {printable(step.text)}")


def _refuse_without_installation(data: Path | None) -> None:
    """Refuse to back up a folder without links. A wrong `--data` would give an empty backup."""
    from hopline.backups.models import refuse_servers
    from hopline.settings_loader import load_settings
    from hopline.storage.data_folder import DataFolder

    settings = load_settings(data=data)
    if settings.url:
        return
    refuse_servers(bool(settings.database_url), bool(settings.clickhouse_url))
    folder = DataFolder(settings.data)
    try:
        # A server on the folder may have other settings, and then gives its own reason.
        if not (folder.links.exists() or folder.is_claimed()):
            raise SetupError(f"there is no {folder.links} to back up; name your folder with --data")
    except OSError as error:
        raise folder.unusable(error.strerror) from None


@contextmanager
def _cleaning_up_on_sigterm() -> Iterator[None]:
    """Treat SIGTERM as Ctrl-C, so that half-written files are removed."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _counts(contents: "Contents") -> str:
    counts = {"link": contents.links, "user": contents.users, "click": contents.clicks}
    links, users, clicks = (f"{n:,} {name}{'s' * (n != 1)}" for name, n in counts.items())
    return f"{links}, {users} and {clicks}"


def _print_result(
    contents: "Contents", fields: dict[str, object], lines: list[str], as_json: bool
) -> None:
    import msgspec

    if as_json:
        typer.echo(json.dumps(fields | msgspec.to_builtins(contents)))
    else:
        typer.echo("\n".join(map(printable, lines)))


def copy(data: Data = None, source: From = None) -> None:
    """Copy a data folder to a cluster's databases, and compare.

    It copies to HOPLINE_DATABASE_URL, HOPLINE_CLICKHOUSE_URL or both. Run it while the server runs,
    and again when it has stopped. It exits with 0 only when the copy is equal and final.

    Examples:
      HOPLINE_DATABASE_URL=postgresql://db.example/hopline hopline copy
    """
    from hopline.ops.copy.run import copy_folder, copy_server
    from hopline.settings_loader import load_settings

    settings, progress, is_done = load_settings(data=data), _ProgressLines().show, True
    configure_logs("cli", "warning", "text")
    outcomes = (
        copy_folder(settings, time.time, progress)
        if source is None
        else iter([copy_server(_parse_source_url(source), settings, time.time, progress)])
    )
    for outcome in outcomes:
        typer.echo(f"{outcome.subject:<7} {printable(outcome.text)}")
        is_done &= outcome.is_done
    if not is_done:
        raise typer.Exit(1)


def _parse_source_url(text: str) -> ServiceUrl:
    """Parse the URL, or the one in `@FILE`, whose password other users cannot see with `ps`."""
    from hopline.core.files import read_text

    if text.startswith("@"):
        text = read_text(Path(text[1:]).expanduser())
    try:
        return ServiceUrl.parse(text, DATABASE_SCHEMES)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--from") from None


class _ProgressLines:
    """Prints the progress of `hopline copy` every few seconds, and when a table is done."""

    def __init__(self) -> None:
        self._shown_at = time.monotonic()

    def show(self, subject: str, done: int, total: int) -> None:
        if done == total or time.monotonic() > self._shown_at + PROGRESS_INTERVAL:
            self._shown_at = time.monotonic()
            typer.echo(f"{subject}: {done:,} of {total:,} rows", err=True)


def doctor(confirm_clock: ConfirmClock = False, as_json: Json = False, data: Data = None) -> None:
    """Check the disk, the clock and the servers in the settings, and say what to fix.

    Examples:
      hopline doctor
      HOPLINE_REDIS_URL=redis://cache.example hopline doctor --json
    """
    from hopline.ops.doctor import Verdict, believe_clock, examine
    from hopline.settings_loader import load_settings

    settings = load_settings(data=data)
    if confirm_clock:
        believe_clock(settings)
    findings = list(examine(settings))
    if as_json:
        typer.echo(json.dumps([finding._asdict() for finding in findings]))
    else:
        for subject, verdict, text in findings:
            typer.echo(f"{verdict:<8} {subject}: {printable(text)}")
    if any(finding.verdict is Verdict.FAILED for finding in findings):
        raise typer.Exit(1)
