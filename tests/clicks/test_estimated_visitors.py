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
        assert ("≈ is an estimate within 1%" in text_of(page)) is is_estimated
        assert ("Visitors ≈" in text_of(page)) is is_estimated


@pytest.mark.parametrize(
    ("estimated", "now", "before"), [(1, "≈1", "0"), (0, "1", "≈0")], ids=["now", "before"]
)
async def test_of_two_compared_numbers_only_the_estimated_one_is_marked(
    api, edge, console, monkeypatch, estimated, now, before
):
    monkeypatch.setattr(reader, "count_visitors", lambda _, clicks: (clicks, clicks == estimated))
    await edge.create("a")
    await import_clicks(api, "2026-03-01T12:00:00Z")
    page = await console.get("/analytics?from=2026-03-01&to=2026-03-01&compare=previous")
    hint = "Each counts once a day. ≈ is an estimate within 1%"
    assert f"Visitors {now} {hint} before: {before} Bots" in text_of(page)
