"""What every request passes before it reaches a route."""

import asyncio

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hopline.accounts.service import Authenticator
from hopline.admin.problems import Problem, problem, respond

MAX_BODY_BYTES = 16 << 20

_NO_KEY = problem(401, "unauthorized", "Send a valid key in the header Authorization: Bearer KEY.")
_TOO_LARGE = problem(413, "too_large", f"The body is over the limit of {MAX_BODY_BYTES} bytes.")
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
        self, app: ASGIApp, authenticator: Authenticator, open_paths: set[str], timeout: float
    ) -> None:
        self._app = app
        self._authenticator = authenticator
        self._open_paths = open_paths
        self._timeout = timeout

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_uncached(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_RESPONSE_HEADERS]
            await send(message)

        if scope["path"] in self._open_paths:
            await self._app(scope, receive, send_uncached)
            return
        try:
            receive = await self._admit(scope, receive)
        except _RefusedError as refusal:
            headers = {"WWW-Authenticate": "Bearer"} if refusal.document is _NO_KEY else None
            await respond(refusal.document, headers)(scope, receive, send_uncached)
        except ConnectionAbortedError:
            return
        else:
            await self._app(scope, receive, send_uncached)

    async def _admit(self, scope: Scope, receive: Receive) -> Receive:
        headers = dict(scope["headers"])
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        caller = self._authenticator.identify(key.strip()) if scheme.lower() == b"bearer" else None
        if caller is None:
            raise _RefusedError(_NO_KEY)
        if int(headers.get(b"content-length", b"").lstrip(b"0") or 0) > MAX_BODY_BYTES:
            raise _RefusedError(_TOO_LARGE)
        scope.setdefault("state", {})["caller"] = caller
        # The API takes nothing else, and `curl -d` calls its JSON a form.
        headers[b"content-type"] = b"application/json"
        scope["headers"] = list(headers.items())
        unread: list[Message] = [{"type": "http.request", "body": await self._read_body(receive)}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        return replay

    async def _read_body(self, receive: Receive) -> bytes:
        body = bytearray()
        try:
            async with asyncio.timeout(self._timeout) as timeout:
                while (message := await receive())["type"] == "http.request":
                    body += message.get("body", b"")
                    if len(body) > MAX_BODY_BYTES:
                        raise _RefusedError(_TOO_LARGE)
                    if not message.get("more_body"):
                        return bytes(body)
                    earned = len(message.get("body", b"")) / _MIN_UPLOAD_RATE
                    timeout.reschedule((timeout.when() or 0) + earned)
        except TimeoutError:
            raise _RefusedError(_TIMED_OUT) from None
        raise ConnectionAbortedError
