"""How the everyday commands reach the API: at `HOPLINE_URL`, on this machine, or in-process."""

import asyncio
import json
from pathlib import Path
from typing import Any

import httpx

from hopline.errors import HoplineError, SetupError
from hopline.logs import configure_logs
from hopline.settings import Settings, load_settings
from hopline.storage.folder import DataFolder

TIMEOUT = 60.0


def call_api(
    data: Path | None,
    method: str,
    path: str,
    *,
    body: object = None,
    query: dict[str, str] | None = None,
) -> Any:
    """Returns the JSON of the answer, and raises its problem."""
    settings = load_settings(data=data)
    content = None if body is None else json.dumps(body)
    # An argument that is not UTF-8 arrives with lone surrogates, which a URL cannot hold.
    query = query and {name: text.encode(errors="replace").decode() for name, text in query.items()}
    request = {"method": method, "url": f"/api/v1{path}", "content": content, "params": query}
    key = settings.key.get_secret_value() if settings.key else None
    if settings.url:
        if not key:
            raise SetupError("HOPLINE_URL is set, so HOPLINE_KEY must be set too")
        return _read(_over_network(settings.url, key, request, use_proxy=True))
    folder = DataFolder(settings.data)
    if method == "GET" and not folder.path.exists():
        raise SetupError(f"there is no data folder {folder.path}; name yours with --data")
    folder.prepare()
    key = key or folder.read_token()
    if url := folder.server_url():
        return _read(_over_network(url, key, request, use_proxy=False))
    return _read(asyncio.run(_in_process(settings, key, request)))


def _over_network(url: str, key: str, request: dict[str, Any], use_proxy: bool) -> httpx.Response:
    base_url = url.removesuffix("/api/v1")
    use_proxy = use_proxy and httpx.URL(url).host not in ("localhost", "127.0.0.1", "::1")
    try:
        with httpx.Client(base_url=base_url, timeout=TIMEOUT, trust_env=use_proxy) as client:
            return client.request(**request, headers=_headers(key))
    except httpx.HTTPError as error:
        raise HoplineError(f"no answer from {url}: {error}") from None


async def _in_process(settings: Settings, key: str, request: dict[str, Any]) -> httpx.Response:
    from hopline.wiring.admin import open_admin
    from hopline.worker.schedule import run_once

    configure_logs("cli", "warning", "text")
    with open_admin(settings) as admin:
        if request["url"].endswith("/stats"):
            # With no server, nobody else stores what a killed one left in the spool.
            admin.open_click_stores()
            run_once(admin.click_jobs.finish)
        transport = httpx.ASGITransport(admin.app)
        async with httpx.AsyncClient(transport=transport, base_url="http://hopline") as client:
            return await client.request(**request, headers=_headers(key))


def _headers(key: str) -> dict[bytes, bytes]:
    return {b"Authorization": f"Bearer {key}".encode(), b"Content-Type": b"application/json"}


def _read(response: httpx.Response) -> Any:
    if response.status_code == httpx.codes.NO_CONTENT:
        return None
    try:
        content = response.json()
        if response.is_success:
            return content
        raise HoplineError(str(content["detail"]), code=content["code"], field=content.get("field"))
    except (ValueError, KeyError, TypeError):
        raise HoplineError(
            f"{response.url.netloc.decode()} answered {response.status_code}, and not as "
            "Hopline's API does; is HOPLINE_URL the address of the admin port?"
        ) from None
