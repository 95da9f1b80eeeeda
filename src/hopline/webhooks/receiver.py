"""Posts messages to one receiver, within bounds on time and size.

It uses httpcore and not httpx, because httpcore knows no proxies from the environment, follows no
redirects, unpacks no answers, logs no URLs, and lets `_GuardedBackend` open the sockets.
"""

import asyncio
import base64
import functools
import ssl
import time
from collections.abc import Iterable, Mapping
from contextlib import aclosing, suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from urllib.parse import unquote_to_bytes

import ada_url
import httpcore
import httpx

from hopline.core.clock import Clock
from hopline.webhooks.addresses import AddressGuard
from hopline.webhooks.models import Attempt, Failure

TIMEOUT = 15.0  # seconds for a whole attempt, from the look-up to the answer
CONNECT_TIMEOUT = 5.0  # seconds for each of a host's addresses but the last
MAX_CONNECTIONS = 8
# An answer's body is read only so that its connection can be used again.
MAX_ANSWER_BYTES = 64 << 10
ANSWER_BODY_TIMEOUT = 1.0

_NETWORK_ERRORS = (OSError, httpcore.NetworkError, httpcore.ProtocolError)
# Loading the trusted certificates takes a fifth of a second.
_tls_context = functools.cache(httpx.create_ssl_context)


class _NoAddressError(Exception):
    """A host has no address that may be reached."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class _GuardedBackend(httpcore.AsyncNetworkBackend):
    """Connects to the very address that the guard has passed, so a name cannot change between."""

    def __init__(self, guard: AddressGuard) -> None:
        self._guard = guard
        self._sockets = httpcore.AnyIOBackend()

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,  # noqa: ASYNC109 - httpcore's signature
        local_address: str | None = None,
        socket_options: Iterable[httpcore.SOCKET_OPTION] | None = None,
    ) -> httpcore.AsyncNetworkStream:
        try:
            addresses = await self._guard.addresses_of(host)
        except OSError:
            raise _NoAddressError(Failure.UNKNOWN_HOST) from None
        if not addresses:
            raise _NoAddressError(Failure.ADDRESS_REFUSED)
        for address in addresses[:-1]:
            with suppress(httpcore.ConnectError, httpcore.ConnectTimeout):
                return await self._sockets.connect_tcp(str(address), port, CONNECT_TIMEOUT)
        return await self._sockets.connect_tcp(str(addresses[-1]), port)


class Receiver:
    """The connections to one webhook's URL, whose user and password become basic authentication."""

    def __init__(self, url: str, guard: AddressGuard, clock: Clock) -> None:
        parts = ada_url.URL(url)
        self._clock = clock
        self._url = httpcore.URL(
            scheme=parts.protocol.removesuffix(":"),
            host=parts.hostname.strip("[]"),
            port=int(parts.port) if parts.port else None,
            target=parts.pathname + parts.search,
        )
        self._headers = {
            "Host": parts.host,
            "User-Agent": "Hopline",
            "Content-Type": "application/json",
        }
        if parts.username or parts.password:
            credentials = unquote_to_bytes(f"{parts.username}:{parts.password}")
            self._headers["Authorization"] = "Basic " + base64.b64encode(credentials).decode()
        self._pool = httpcore.AsyncConnectionPool(
            ssl_context=_tls_context() if parts.protocol == "https:" else None,
            max_connections=MAX_CONNECTIONS,
            network_backend=_GuardedBackend(guard),
        )

    async def post(self, headers: Mapping[str, str], body: bytes) -> Attempt:
        """Send one message, and return how that ended. The network's errors are not raised."""
        began, status, wait, failure = time.monotonic(), None, None, None
        all_headers = [*self._headers.items(), *headers.items()]
        try:
            async with (
                asyncio.timeout(TIMEOUT),
                self._pool.stream("POST", self._url, headers=all_headers, content=body) as response,
            ):
                status, wait = response.status, self._retry_after(response)
                await _discard_body(response)
        except _NoAddressError as error:
            failure = error.failure
        except (TimeoutError, httpcore.TimeoutException):
            failure = Failure.TIMEOUT
        except _NETWORK_ERRORS as error:
            is_tls = any(isinstance(each, ssl.SSLError) for each in (error, *error.args))
            failure = Failure.TLS if is_tls else Failure.CONNECTION
        # Once the status has come, nothing that happens to the body changes the result.
        return Attempt(time.monotonic() - began, status, None if status else failure, wait)

    async def aclose(self) -> None:
        await self._pool.aclose()

    def _retry_after(self, response: httpcore.Response) -> float | None:
        """Return the seconds that Retry-After asks for, as a number or as a date."""
        values = (value for name, value in response.headers if name.lower() == b"retry-after")
        text = next(values, b"")
        if text.isdigit():
            return float(text)
        try:
            moment = parsedate_to_datetime(text.decode("latin-1"))
        except (ValueError, OverflowError):
            return None
        return max(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - self._clock(), 0)


async def _discard_body(response: httpcore.Response) -> None:
    size = 0
    async with asyncio.timeout(ANSWER_BODY_TIMEOUT), aclosing(response.aiter_stream()) as chunks:  # type: ignore[type-var]
        async for chunk in chunks:
            if (size := size + len(chunk)) > MAX_ANSWER_BYTES:
                return
