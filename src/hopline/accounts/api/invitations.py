"""The REST routes for invitations."""

from datetime import datetime
from typing import Annotated, Literal, NotRequired

from fastapi import APIRouter, Query, Response
from pydantic import Field, with_config
from typing_extensions import TypedDict

from hopline.accounts.mail import Delivery
from hopline.accounts.models import Invitation
from hopline.accounts.service.invitations import InvitationRequest
from hopline.auth.models import TeamRole
from hopline.web.deps import CurrentCaller, ServicesDep
from hopline.web.schemas import STRICT, Listed, Names, PageParameters, as_id, as_time, listed

router = APIRouter(tags=["invitations"])


@with_config(STRICT)
class NewInvitation(TypedDict):
    """Whom to invite, and to what."""

    email: Annotated[str, Field(examples=["newcomer@example.com"])]
    roles: NotRequired[
        Annotated[Names, Field(description="By default, none with a team, and otherwise member.")]
    ]
    team: NotRequired[str | None]
    team_role: NotRequired[
        Annotated[
            Literal["viewer", "editor", "manager"] | None, Field(description="By default, editor.")
        ]
    ]


class InvitationParameters(PageParameters):
    """The filter and the paging of a list of invitations."""

    team: str | None = None


class InvitationView(TypedDict):
    """An invitation that has not been accepted yet."""

    id: str
    email: str
    roles: tuple[str, ...]
    team: str | None
    team_role: TeamRole | None
    invited_by: str | None
    created_at: datetime
    expires_at: datetime


class SentInvitationView(InvitationView):
    """A new invitation, with the address that is shown only this once."""

    url: str
    mail: Delivery


@router.post("/invitations", status_code=201)
async def invite(
    app: ServicesDep, caller: CurrentCaller, invitation: NewInvitation
) -> SentInvitationView:
    """Invite someone. Needs `users:write`, or for a team without roles, to manage that team."""
    sent = await app.invitations.invite(caller, InvitationRequest(**invitation))
    return {**_view(sent.invitation), "url": sent.url, "mail": sent.mail}


@router.get("/invitations")
async def list_invitations(
    app: ServicesDep, caller: CurrentCaller, query: Annotated[InvitationParameters, Query()]
) -> Listed[InvitationView]:
    """List pending invitations, newest first. Needs `users:read`, or to manage `team`."""
    return listed(await app.invitations.page(caller, query.paging, query.team), _view)


@router.delete("/invitations/{invitation_id}", status_code=204)
async def revoke_invitation(
    app: ServicesDep, caller: CurrentCaller, invitation_id: str
) -> Response:
    """Revoke an invitation. Needs `users:write`, or to manage its team."""
    await app.invitations.revoke(caller, invitation_id)
    return Response(status_code=204)


def _view(invitation: Invitation) -> InvitationView:
    return {
        "id": str(invitation.id),
        "email": invitation.email,
        "roles": invitation.roles,
        "team": as_id(invitation.team_id),
        "team_role": invitation.team_role,
        "invited_by": as_id(invitation.maker_id),
        "created_at": as_time(invitation.created_at),
        "expires_at": as_time(invitation.expires_at),
    }
