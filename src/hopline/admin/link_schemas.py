"""A link as it is sent and as it is returned."""

from datetime import datetime
from typing import Annotated, Any, NotRequired

from pydantic import Field, PlainValidator, SkipValidation, WithJsonSchema
from typing_extensions import TypedDict

from hopline.admin.fields import Body, Moment, Parameters, as_time
from hopline.admin.problems import Problem
from hopline.links.listing import DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE, Sort
from hopline.links.model import Draft, Link, Options, State
from hopline.links.service import MAX_BATCH
from hopline.links.site import Site


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("must be a string")
    return value


# Pydantic's own `str` refuses a lone surrogate, which the URL standard accepts.
Target = Annotated[
    str,
    PlainValidator(_text),
    WithJsonSchema({"type": "string", "examples": ["https://example.com/page"]}),
]


class NewLink(Body):
    url: Target
    code: str | None = Field(None, description="Leave out to have one generated.")
    expires_at: Moment | None = None
    reuse: bool = Field(True, description="Return an existing link with the same options.")

    def draft(self) -> Draft:
        return Draft(Options(url=self.url, expires_at=self.expires_at), self.code, self.reuse)


class NewLinks(Body):
    # Validated one by one, so that a bad link fails alone.
    links: list[SkipValidation[NewLink]] = Field(max_length=MAX_BATCH)


class LinkChanges(Body):
    """A field that is left out stays as it is, and null clears it."""

    url: Target = Field(default_factory=str)
    expires_at: Moment | None = None

    def changes(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.model_fields_set}


class ListParameters(Parameters):
    sort: Sort = Sort.NEWEST
    limit: int = Field(DEFAULT_PAGE_SIZE, ge=1, le=MAX_PAGE_SIZE)
    cursor: str | None = Field(None, max_length=128)


class LinkView(TypedDict):
    id: str
    code: str
    domain: str
    short_url: str
    url: str
    expires_at: datetime | None
    owner: str | None
    state: State
    clicks: int
    created_at: datetime
    updated_at: datetime


class LinkList(TypedDict):
    items: list[LinkView]
    next_cursor: str | None


class BatchResult(TypedDict):
    link: NotRequired[LinkView]
    error: NotRequired[Problem]


class BatchResults(TypedDict):
    results: list[BatchResult]


def view(link: Link, site: Site, now: float) -> LinkView:
    options = link.options
    created_at = as_time(link.created_at)
    return {
        "id": str(link.id),
        "code": link.code,
        "domain": site.host,
        "short_url": site.short_url(link.code),
        "url": options.url,
        "expires_at": None if options.expires_at is None else as_time(options.expires_at),
        "owner": None if link.owner_id is None else str(link.owner_id),
        "state": options.state(now),
        "clicks": link.clicks,
        "created_at": created_at,
        "updated_at": created_at if link.version == link.id else as_time(link.updated_at),
    }
