"""Limits and checks that the API and the console apply to every request.

They bound the size of a body and the time that it takes, and refuse cross-site requests and
repeated query parameters.
"""

import asyncio
import itertools
import re
from collections import Counter
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import FastAPI, Request, Response
from pydantic import Field, WithJsonSchema
from starlette.requests import ClientDisconnect

from hopline.core.errors import ForbiddenError, invalid_field
from hopline.web.errors import Problem, problem, respond

MAX_OPEN_BODY_BYTES = 128 << 10  # for requests without a key or a sign-in
# Once parsed, even `[]` takes 64 bytes of memory, so a body's size alone does not bound its cost.
# This leaves 250 values for each link of a full batch.
MAX_JSON_VALUES = 250_000

_TIMED_OUT = problem(408, "timeout", "The body took too long to arrive.")
# The slowest upload that is accepted, in bytes a second.
_MIN_UPLOAD_RATE = 10_000
# The most extra time, in seconds, that a client can save up by sending quickly.
_MAX_PAUSE = 300
# One of these stands before each value of a list or an object.
_VALUE_STARTS = (b"[", b"{", b",")
_UP_TO_A_VALUE = re.compile(rb'(?:[^"[{,]++|"(?:[^"\\]++|\\.)*+"?)*+(?:[\[{,]|\Z)', re.DOTALL)

_MAX_SHOWN_NAME_LENGTH = 64
# A generated client may pass one tag as a string, or several as a list.
_TAG_SCHEMA = {
    "anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}],
    "default": "",
    "description": "Only links with this tag, in any case. Repeat it for links with all the tags.",
}

TagFilter = Annotated[list[str], WithJsonSchema(_TAG_SCHEMA), Field(default_factory=list)]
CampaignFilter = Annotated[str, Field("", description="A campaign's id.")]
TeamFilter = Annotated[
    str, Field("", description="A team's id, or `personal` for your own links outside teams.")
]


class RefusedError(Exception):
    """A request was refused before it was processed. `document` says why."""

    def __init__(self, document: Problem) -> None:
        self.document = document


def answer_refusals(app: FastAPI) -> None:
    """Install exception handlers for the routes that read their own body."""

    @app.exception_handler(RefusedError)
    async def refused(request: Request, error: RefusedError) -> Response:
        return respond(error.document)

    @app.exception_handler(ClientDisconnect)
    async def disconnected(request: Request, error: ClientDisconnect) -> Response:
        return Response(status_code=400)


async def read_body(request: Request, limit: int, grace: float) -> bytes:
    """Read the whole body into memory, within the limits that `body_parts` describes."""
    return b"".join([part async for part in body_parts(request, limit, grace)])


async def read_json_body(request: Request, limit: int, grace: float) -> bytes:
    """Read a body that will be parsed as JSON. Refuse one that would need too much memory."""
    body = await read_body(request, limit, grace)
    if len(body) > MAX_JSON_VALUES and await asyncio.to_thread(_has_too_many_values, body):
        detail = f"The body has over {MAX_JSON_VALUES:,} JSON values. Send it in smaller batches."
        raise RefusedError(problem(413, "too_large", detail))
    return body


def _has_too_many_values(body: bytes) -> bool:
    if sum(map(body.count, _VALUE_STARTS)) <= MAX_JSON_VALUES:
        return False
    # Brackets and commas inside strings do not count. The pattern cannot find the strings of a
    # UTF-16 body, which has zero bytes, so such a body is judged by the plain count above.
    beyond_limit = itertools.islice(_UP_TO_A_VALUE.finditer(body), MAX_JSON_VALUES, None)
    return b"\0" in body or any(beyond_limit)


async def body_parts(request: Request, limit: int, grace: float) -> AsyncIterator[bytes]:
    """Yield the body as it arrives. Raise `RefusedError` if it is too slow or over `limit` bytes.

    The client has `grace` seconds, and earns more time for every byte, so a large upload can take
    as long as it keeps up a minimum rate.
    """
    if int(request.headers.get("content-length", "").lstrip("0") or 0) > limit:
        raise _too_large(limit)
    now = asyncio.get_running_loop().time
    deadline, size = now() + grace, 0
    while True:
        try:
            async with asyncio.timeout_at(deadline):
                message = await request.receive()
        except TimeoutError:
            raise RefusedError(_TIMED_OUT) from None
        if message["type"] != "http.request":
            raise ClientDisconnect
        size += len(part := message.get("body", b""))
        if size > limit:
            raise _too_large(limit)
        yield part
        if not message.get("more_body"):
            return
        deadline = min(deadline + len(part) / _MIN_UPLOAD_RATE, now() + grace + _MAX_PAUSE)


def _too_large(limit: int) -> RefusedError:
    return RefusedError(problem(413, "too_large", f"The body is over the limit of {limit} bytes."))


def refuse_other_sites(request: Request) -> None:
    """Refuse a request that, according to the browser, came from another site's page."""
    if request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        raise ForbiddenError("This was sent from another site's page.")


async def refuse_repeated_parameters(request: Request) -> None:
    """Refuse any repeated query parameter but `tag`. FastAPI would keep only the last value."""
    names = Counter(name for name, _ in request.query_params.multi_items())
    for name, count in names.items():
        if count > 1 and name != "tag":
            raise invalid_field(name[:_MAX_SHOWN_NAME_LENGTH], "must be given only once")
