"""Which processes a command runs."""

import asyncio
import logging
import os
import socket
from collections.abc import Callable
from dataclasses import dataclass, replace

from hopline.errors import SetupError
from hopline.logs import configure_logs
from hopline.settings import Settings, unknown_variables
from hopline.storage.folder import DataFolder
from hopline.supervisor.listeners import listen, local_url, port_of
from hopline.supervisor.processes import Child, supervise
from hopline.wiring.places import check_places

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Started:
    public_url: str
    admin_url: str
    is_first_start: bool
    setup_url: str | None = None  # until there is an administrator


def run_everything(settings: Settings, announce: Callable[[Started], None]) -> None:
    if settings.port and settings.port == settings.admin_port:
        raise SetupError(f"the public port and the admin port are both {settings.port}")
    folder = _prepare(settings)
    with folder.claimed():
        is_first_start = not folder.links.exists()
        settings, public = _listen_publicly(settings)
        [private] = listen(settings.admin_host, settings.admin_port, "--admin-port")
        started = Started(settings.public_url, local_url(private), is_first_start)
        folder.announce(started.admin_url)
        addresses = {"public": local_url(public[0]), "admin": started.admin_url}

        def on_ready() -> None:
            log.info("serving", extra={**addresses, "edges": len(public)})
            setup_url = f"{started.admin_url}/setup?token={folder.setup_token()}"
            announce(started if folder.is_set_up() else replace(started, setup_url=setup_url))

        edges = [Child("edge", listener, settings) for listener in public]
        # Edges stop first, so that the worker stores their last clicks.
        asyncio.run(supervise([edges, [Child("admin", private, settings)]], on_ready))


def run_edges(settings: Settings) -> None:
    _prepare(settings)
    settings, public = _listen_publicly(settings)
    particulars = {"public": local_url(public[0]), "edges": len(public)}
    edges = [Child("edge", listener, settings) for listener in public]
    asyncio.run(supervise([edges], lambda: log.info("serving", extra=particulars)))


def _prepare(settings: Settings) -> DataFolder:
    configure_logs("supervisor", settings.log_level, settings.log_format)
    for variable in unknown_variables():
        log.warning("ignoring a variable that is no setting", extra={"variable": variable})
    check_places(settings)
    folder = DataFolder(settings.data)
    folder.prepare()
    return folder


def _listen_publicly(settings: Settings) -> tuple[Settings, list[socket.socket]]:
    """Also returns the settings with the port that the system chose, if it was 0."""
    listeners = listen(settings.host, settings.port, "--port", settings.workers or _spare_cores())
    return settings.model_copy(update={"port": port_of(listeners[0])}), listeners


def _spare_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, (cores or 1) - 1)
