"""Wherever visitors are shown, an estimate is marked as one."""

import pytest

from hopline.cli.clicks import _totals
from hopline.clicks.duckdb import reader
from tests.support.clicks import import_clicks
from tests.support.console import text_of
from tests.support.shares import read

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("is_estimated", [False, True])
async def test_the_api_command_console_and_shares_mark_an_estimate(
    admin, api, edge, console, monkeypatch, is_estimated
):
    monkeypatch.setattr(reader, "count_visitors", lambda _, clicks: (clicks, is_estimated))
    await edge.create("a")
    await import_clicks(api, {})
    report = (
        await api.get("/stats?from=2026-03-01T00:00:00Z&to=2026-03-02T00:00:00Z&compare=previous")
    ).json()
    assert report["visitors_estimated"] is report["previous"]["visitors_estimated"] is is_estimated
    assert "".join(_totals(report, 1)).count("(estimated)") == 2 * is_estimated
    shared = (await api.post("/shares", json={"code": "a"})).json()
    for page in (await console.get("/analytics?range=all"), await read(admin, shared)):
        assert ("Estimated, within one per cent" in text_of(page)) is is_estimated
