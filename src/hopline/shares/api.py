"""The REST routes for shared reports."""

from datetime import datetime
from typing import Annotated, NotRequired

from fastapi import APIRouter, Query, Response
from pydantic import Field, with_config
from typing_extensions import TypedDict

from hopline.domains.models import DomainRegistry
from hopline.shares.models import ShareKind, ShareState
from hopline.shares.service.shares import DescribedShare, ShareRequest
from hopline.web.deps import CurrentCaller, ServicesDep
from hopline.web.schemas import (
    STRICT,
    DomainParameters,
    Expiry,
    Listed,
    Paged,
    as_id,
    as_time,
    as_time_if_any,
)

router = APIRouter(tags=["shares"])


@with_config(STRICT)
class NewShare(TypedDict):
    """What to share: exactly one of `code`, `tag`, `campaign` and `team`."""

    code: NotRequired[str | None]
    tag: NotRequired[Annotated[str | None, Field(examples=["spring"])]]
    campaign: NotRequired[Annotated[str | None, Field(description="A campaign's id.")]]
    team: NotRequired[Annotated[str | None, Field(description="A team's id.")]]
    expires_at: NotRequired[Expiry | None]


class NewShareParameters(DomainParameters):
    """Where the link or the tag that is to be shared is."""

    team: str | None = Field(
        None, description="Limits a tag to this team's links, or to your `personal` ones."
    )


class ShareView(TypedDict):
    """A shared report. Its `name` is null if what it is about is deleted, or hidden from you."""

    id: str
    kind: ShareKind
    name: str | None
    code: str | None
    domain: str | None
    tag: str | None
    campaign: str | None
    team: str | None
    state: ShareState
    shared_by: str | None
    created_at: datetime
    expires_at: datetime | None


class MadeShareView(ShareView):
    """A new shared report, with the address that is shown only this once."""

    url: str


@router.post("/shares", status_code=201)
async def create_share(
    app: ServicesDep,
    caller: CurrentCaller,
    share: NewShare,
    query: Annotated[NewShareParameters, Query()],
) -> MadeShareView:
    """Share a report with people who have no account. Needs the right to edit its links."""
    request = ShareRequest(**share, domain=query.domain, within=query.team)
    made, url = await app.shares.add(caller, request)
    return {**_view(made, app.domains.registry), "url": url}


@router.get("/shares")
async def list_shares(app: ServicesDep, caller: CurrentCaller, query: Paged) -> Listed[ShareView]:
    """List the shared reports that you made or whose links you may edit, newest first."""
    page = await app.shares.page(caller, query.paging)
    items = [_view(each, app.domains.registry) for each in page.items]
    return {"items": items, "next_cursor": page.next_cursor}


@router.get("/shares/{share_id}")
async def get_share(app: ServicesDep, caller: CurrentCaller, share_id: str) -> ShareView:
    """Get a shared report, without its address."""
    return _view(await app.shares.get(caller, share_id), app.domains.registry)


@router.delete("/shares/{share_id}", status_code=204)
async def revoke_share(app: ServicesDep, caller: CurrentCaller, share_id: str) -> Response:
    """Revoke a shared report, so that its address stops working."""
    await app.shares.revoke(caller, share_id)
    return Response(status_code=204)


def _view(described: DescribedShare, registry: DomainRegistry) -> ShareView:
    share, subject = described.share, described.subject
    link = subject.link if subject else None
    return {
        "id": str(share.id),
        "kind": share.kind,
        "name": subject.name if subject else None,
        "code": link.code if link else None,
        "domain": registry.host_of(link.domain_id) if link else None,
        "tag": share.tag if subject else None,
        "campaign": as_id(share.campaign_id),
        "team": share.team_filter,
        "state": described.state,
        "shared_by": as_id(share.maker_id),
        "created_at": as_time(share.created_at),
        "expires_at": as_time_if_any(share.expires_at),
    }
