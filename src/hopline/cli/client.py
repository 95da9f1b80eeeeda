"""The API client of the everyday commands, and the choice of the server that it talks to."""

import asyncio
import functools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import httpx

from hopline.core.errors import HoplineError, SetupError
from hopline.core.gc_tuning import importing
from hopline.core.http_client import may_use_proxy
from hopline.core.logs import configure_logs
from hopline.settings import Settings
from hopline.settings_loader import load_settings
from hopline.storage.data_folder import DataFolder

TIMEOUT = 60.0  # In seconds.
JSON_LINES = "application/x-ndjson"

Query = Mapping[str, str | list[str]]  # A list is a repeated parameter.
Content = bytes | Iterable[bytes] | None
Send = Callable[[httpx.Request], httpx.Response]  # The response's body is still to be read.


class Api:
    """A client of the REST API, which raises the API's errors as `HoplineError`."""

    def __init__(self, url: str, key: str, send: Send) -> None:
        self._base = url.removesuffix("/api/v1") + "/api/v1"
        self._headers = {b"Authorization": f"Bearer {key}".encode()}
        self._send = send

    def call(self, method: str, path: str, body: object = None, query: Query | None = None) -> Any:
        """Send a request with a JSON body, and return the JSON of the response."""
        content = None if body is None else json.dumps(body).encode()
        request = self._request(method, path, query, content, httpx.Timeout(TIMEOUT))
        request.headers["Content-Type"] = "application/json"
        with closing(self._send(request)) as response:
            return _read_json(response)

    @contextmanager
    def stream(
        self,
        method: str,
        path: str,
        query: Query | None = None,
        content: Content = None,
        accept: str = "*/*",
    ) -> Iterator[httpx.Response]:
        """Send a request, and yield a successful response whose body is still to be read.

        The body may have any size and take any time.
        """
        request = self._request(method, path, query, content, httpx.Timeout(TIMEOUT, read=None))
        request.headers["Accept"] = accept
        with closing(self._send(request)) as response:
            if not response.is_success:
                _read_json(response)
            yield response

    def _request(
        self, method: str, path: str, query: Query | None, content: Content, timeout: httpx.Timeout
    ) -> httpx.Request:
        return httpx.Request(
            method,
            self._base + path,
            # An argument that is not UTF-8 arrives with lone surrogates, which a URL cannot hold.
            params=[
                (name, text.encode(errors="replace").decode())
                for name, value in (query or {}).items()
                for text in (value if isinstance(value, list) else [value])
            ],
            headers=self._headers,
            content=content,
            extensions={"timeout": timeout.as_dict()},
        )


def call_api(
    data: Path | None, method: str, path: str, *, body: object = None, query: Query | None = None
) -> Any:
    """Connect, send one request, and return its JSON. Only a POST may create an installation."""
    with connect(data, may_create=method == "POST") as api:
        return api.call(method, path, body, query)


@contextmanager
def connect(data: Path | None, may_create: bool = False) -> Iterator[Api]:
    """Yield a client for the first of three ways to the API that is available.

    These are the server at `HOPLINE_URL`, the server that runs on the data folder, and the admin
    application inside this process. `may_create` allows a new installation in a place that the user
    has named.
    """
    settings = load_settings(data=data)
    key = settings.key.get_secret_value() if settings.key else None
    if settings.url:
        if not key:
            raise SetupError("HOPLINE_URL is set, so HOPLINE_KEY must be set too")
        with _over_network(settings.url, use_proxy=may_use_proxy(settings.url)) as send:
            yield Api(settings.url, key, send)
        return
    folder = DataFolder(settings.data)
    _require_installation(settings, folder, may_create)
    folder.prepare()
    url = folder.server_url()
    with _over_network(url, use_proxy=False) if url else _in_process(settings) as send:
        yield Api(url or "http://hopline", key or folder.read_token(), send)


def _require_installation(settings: Settings, folder: DataFolder, may_create: bool) -> None:
    """Refuse to make an installation by accident. A block or a link in it would reach nobody."""
    is_named = "data" in settings.model_fields_set or settings.database_url
    if folder.is_installation() or (may_create and is_named):
        return
    # The links are on a database server, or their file is lost. Opening them gives the right error.
    if folder.installation() or (settings.database_url and folder.path.exists()):
        return
    raise SetupError(
        f"there is no Hopline installation in {folder.path.absolute()}; name your data folder "
        "with --data or your server with HOPLINE_URL, or make one with `hopline serve`"
    )


@contextmanager
def _over_network(url: str, use_proxy: bool) -> Iterator[Send]:
    # Loading the trusted certificates would be a fifth of a command's time.
    is_plain = url.startswith("http://")
    try:
        with httpx.Client(trust_env=use_proxy, verify=not is_plain) as client:
            yield functools.partial(client.send, stream=True)
    except httpx.HTTPError as error:
        raise HoplineError(f"no answer from {url}: {error}") from None


@contextmanager
def _in_process(settings: Settings) -> Iterator[Send]:
    """Yield a function that sends requests to an admin application inside this process."""
    with importing():
        from hopline.cli.in_process import InProcess
        from hopline.wiring.admin import open_admin

    configure_logs("cli", "warning", "text")
    with open_admin(settings, is_command=True) as admin, asyncio.Runner() as runner:
        client = httpx.Client(transport=InProcess(admin.app, runner))
        # No worker is running, so a request that reads clicks first stores those in the spool.
        run_worker_once = functools.cache(admin.worker.run_inline)
        has_erased = False

        def send(request: httpx.Request) -> httpx.Response:
            nonlocal has_erased
            is_campaign = request.method == "GET" and "/campaigns/" in request.url.path
            if is_campaign or request.url.path.endswith(("/stats", "/clicks")):
                run_worker_once()
            elif request.url.path.endswith("/backups"):
                admin.worker.require_clicks()
            response = client.send(request, stream=True)
            has_erased |= response.is_success and request.url.params.get("erase") == "true"
            return response

        try:
            yield send
        finally:
            # Otherwise an erased link's clicks would stay until a server next runs.
            if has_erased:
                admin.worker.sweep_inline()


def _read_json(response: httpx.Response) -> Any:
    """Return the JSON of a successful response, or raise the error that it describes."""
    response.read()
    if response.status_code == httpx.codes.NO_CONTENT:
        return None
    try:
        content = response.json()
        if response.is_success:
            return content
        raise HoplineError(str(content["detail"]), code=content["code"], field=content.get("field"))
    except (ValueError, KeyError, TypeError, RecursionError):
        raise HoplineError(
            f"{response.url.netloc.decode()} answered {response.status_code}, and not as "
            "Hopline's API does; is HOPLINE_URL the address of the admin port?"
        ) from None
