"""The REST routes for the moderators' queue of abuse reports."""

from datetime import datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import Field, with_config
from typing_extensions import TypedDict

from hopline.safety.models import BlockKind, Reason, Status
from hopline.safety.service.reports import ModerationCase
from hopline.web.deps import CurrentCaller, ServicesDep
from hopline.web.schemas import STRICT, Listed, PageParameters, as_time, listed

router = APIRouter(tags=["reports"])


class ReportParameters(PageParameters):
    """The filter and the paging of a list of abuse reports."""

    status: Status = Status.OPEN


@with_config(STRICT)
class Blocking(TypedDict, total=False):
    """What to block in response to a report."""

    kind: Annotated[Literal["url", "domain"], Field(description="By default, url.")]
    url: Annotated[
        str, Field(description="One target, reported or current. By default, all reported.")
    ]


class ReportView(TypedDict):
    """An abuse report, with the current targets of its link."""

    id: str
    link_id: str
    short_url: str
    targets: Annotated[
        tuple[str, ...],
        Field(description="Where the link led when it was reported. Empty if it is erased."),
    ]
    current_targets: Annotated[
        tuple[str, ...], Field(description="Where the link leads now. Empty if it is deleted.")
    ]
    reason: Reason
    details: str
    status: Status
    created_at: datetime


@router.get("/reports")
async def list_reports(
    app: ServicesDep, caller: CurrentCaller, query: Annotated[ReportParameters, Query()]
) -> Listed[ReportView]:
    """List visitors' abuse reports, newest first. Needs `reports:read`."""
    return listed(await app.reports.page(caller, query.paging, query.status), _view)


@router.get("/reports/{report_id}")
async def get_report(app: ServicesDep, caller: CurrentCaller, report_id: str) -> ReportView:
    """Get an abuse report. Needs `reports:read`."""
    return _view(await app.reports.get(caller, report_id))


@router.post("/reports/{report_id}/block")
async def block_reported(
    app: ServicesDep, caller: CurrentCaller, report_id: str, blocking: Blocking | None = None
) -> ReportView:
    """Block the reported targets and stop the link. Needs `reports:write` and `blocks:write`."""
    blocking = blocking or Blocking()
    kind = BlockKind(blocking.get("kind", "url"))
    case, _ = await app.reports.block(caller, report_id, kind, blocking.get("url"))
    return _view(case)


@router.post("/reports/{report_id}/dismiss")
async def dismiss_report(app: ServicesDep, caller: CurrentCaller, report_id: str) -> ReportView:
    """Close a report without changing its link. Needs `reports:write`."""
    return _view(await app.reports.dismiss(caller, report_id))


def _view(case: ModerationCase) -> ReportView:
    report = case.report
    return {
        "id": str(report.id),
        "link_id": str(report.link_id),
        "short_url": report.short_url,
        "targets": report.targets,
        "current_targets": case.current_targets,
        "reason": report.reason,
        "details": report.details,
        "status": report.status,
        "created_at": as_time(report.created_at),
    }
