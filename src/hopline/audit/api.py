"""The REST routes for the audit log."""

from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from pydantic import Field
from typing_extensions import TypedDict

from hopline.audit.models import AuditEntry
from hopline.core.records import check_id
from hopline.web.deps import CurrentCaller, ServicesDep
from hopline.web.schemas import Listed, PageParameters, as_id, as_time, as_time_if_any, listed

router = APIRouter(tags=["audit"])

Kind = Literal[
    "link",
    "campaign",
    "domain",
    "block",
    "report",
    "user",
    "invitation",
    "share",
    "team",
    "member",
    "role",
    "key",
    "webhook",
    "backup",
]


class AuditParameters(PageParameters):
    """The filters and the paging of a list of audit entries."""

    kind: Kind | None = None
    subject_id: str = Field("", description="The id of what was changed.")
    user_id: str = Field("", description="The id of who changed it.")
    team: str = Field("", description="The id of the team whose links, members or keys changed.")

    def fields(self) -> dict[str, object]:
        """Return the filters that were given, by the names of an entry's fields."""
        ids = {"subject_id": self.subject_id, "user_id": self.user_id}
        fields: dict[str, object] = {
            name: check_id(text, name) for name, text in ids.items() if text
        }
        if self.kind:
            fields["kind"] = self.kind
        if self.team:
            fields["team_id"] = check_id(self.team, "team")
        return fields


class AuditEntryView(TypedDict):
    """One change in the audit log."""

    id: str
    time: datetime
    actor: str
    user_id: str | None
    key_id: str | None
    action: str
    kind: str
    subject_id: str | None
    subject: str
    team_id: Annotated[str | None, Field(description="The team that the subject belongs to.")]
    changes: Annotated[dict[str, dict[str, Any]], Field(description="`from` and `to` by field.")]


@router.get("/audit")
async def list_audit_entries(
    app: ServicesDep, caller: CurrentCaller, query: Annotated[AuditParameters, Query()]
) -> Listed[AuditEntryView]:
    """List who changed what, newest first. Needs `audit:read`."""
    return listed(await app.audit.page(caller, query.paging, **query.fields()), _view)


@router.get("/audit/{entry_id}")
async def get_audit_entry(app: ServicesDep, caller: CurrentCaller, entry_id: str) -> AuditEntryView:
    """Get one entry of the audit log. Needs `audit:read`."""
    return _view(await app.audit.get(caller, entry_id))


def _view(entry: AuditEntry) -> AuditEntryView:
    return {
        "id": str(entry.id),
        "time": as_time(entry.at),
        "actor": entry.actor,
        "user_id": as_id(entry.user_id),
        "key_id": as_id(entry.key_id),
        "action": entry.action,
        "kind": entry.kind,
        "subject_id": as_id(entry.subject_id),
        "subject": entry.subject,
        "team_id": as_id(entry.team_id),
        "changes": {
            field: {side: _api_value(field, value) for side, value in change.items()}
            for field, change in entry.changes.items()
        },
    }


def _api_value(field: str, value: Any) -> object:
    """Format a changed value as the API does elsewhere: a time in RFC 3339, and an id as text."""
    if field.endswith("_at"):
        return as_time_if_any(value)
    return as_id(value) if field.endswith("_id") else value
