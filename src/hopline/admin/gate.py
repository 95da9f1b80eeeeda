"""What every request passes before it reaches a route."""

import asyncio

from msgspec.structs import replace
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hopline.accounts.authentication import Authenticator
from hopline.accounts.model import Caller
from hopline.admin.problems import Problem, headers_for, problem, problem_of, respond
from hopline.errors import UnavailableError
from hopline.safety.addresses import TrustedProxies, network_of, pack_address

MAX_BODY_BYTES = 16 << 20
MAX_OPEN_BODY_BYTES = 128 << 10  # without a key

_NO_KEY = problem(401, "unauthorized", "Send a valid key in the header Authorization: Bearer KEY.")
_TIMED_OUT = problem(408, "timeout", "The body took too long to arrive.")
_RESPONSE_HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]
# The slowest upload that is waited for, in bytes a second.
_MIN_UPLOAD_RATE = 10_000


class _RefusedError(Exception):
    def __init__(self, document: Problem) -> None:
        self.document = document


class Gate:
    """Asks for a key on every path that is not listed as open, and only then reads the body."""

    def __init__(
        self,
        app: ASGIApp,
        authenticator: Authenticator,
        proxies: TrustedProxies,
        open_paths: set[str],
        timeout: float,
    ) -> None:
        self._app = app
        self._authenticator = authenticator
        self._proxies = proxies
        self._open_paths = open_paths
        self._timeout = timeout

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_uncached(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_RESPONSE_HEADERS]
            await send(message)

        try:
            receive = await self._admit(scope, receive)
        except _RefusedError as refusal:
            headers = {"WWW-Authenticate": "Bearer"} if refusal.document is _NO_KEY else None
            await respond(refusal.document, headers)(scope, receive, send_uncached)
        except UnavailableError as error:
            await respond(problem_of(error), headers_for(error))(scope, receive, send_uncached)
        except ConnectionAbortedError:
            return
        else:
            await self._app(scope, receive, send_uncached)

    async def _admit(self, scope: Scope, receive: Receive) -> Receive:
        headers = dict(scope["headers"])
        needs_key = scope["path"] not in self._open_paths
        limit = MAX_BODY_BYTES if needs_key else MAX_OPEN_BODY_BYTES
        if needs_key:
            await self._identify(headers)
        if int(headers.get(b"content-length", b"").lstrip(b"0") or 0) > limit:
            raise _too_large(limit)
        body = await self._read_body(receive, limit)
        state = scope.setdefault("state", {})
        state["network"] = self._network(scope)
        if needs_key:
            # Again, because a body can take minutes, in which the key may have been revoked.
            state["caller"] = replace(await self._identify(headers), network=state["network"])
        # The API takes nothing else, and `curl -d` calls its JSON a form.
        headers[b"content-type"] = b"application/json"
        scope["headers"] = list(headers.items())
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        return replay

    async def _identify(self, headers: dict[bytes, bytes]) -> Caller:
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer" and (
            caller := await self._authenticator.identify(key.strip())
        ):
            return caller
        raise _RefusedError(_NO_KEY)

    def _network(self, scope: Scope) -> bytes:
        address = (scope.get("client") and pack_address(scope["client"][0])) or b""
        if self._proxies.contain(address):
            hops = (value for name, value in scope["headers"] if name == b"x-forwarded-for")
            address = self._proxies.client(address, b",".join(hops))
        return network_of(address)

    async def _read_body(self, receive: Receive, limit: int) -> bytes:
        body = bytearray()
        try:
            async with asyncio.timeout(self._timeout) as timeout:
                while (message := await receive())["type"] == "http.request":
                    body += message.get("body", b"")
                    if len(body) > limit:
                        raise _too_large(limit)
                    if not message.get("more_body"):
                        return bytes(body)
                    earned = len(message.get("body", b"")) / _MIN_UPLOAD_RATE
                    timeout.reschedule((timeout.when() or 0) + earned)
        except TimeoutError:
            raise _RefusedError(_TIMED_OUT) from None
        raise ConnectionAbortedError


def _too_large(limit: int) -> _RefusedError:
    return _RefusedError(problem(413, "too_large", f"The body is over the limit of {limit} bytes."))
