"""Links show the click store's totals, however far behind the copies in the links database are."""

import json
import threading
from types import SimpleNamespace

import pytest

from hopline.clicks import jobs
from hopline.clicks.ports import store_unavailable
from hopline.core import backoff
from hopline.links.service import totals
from hopline.links.service.click_limits import ClickLimitStarter
from hopline.tags import service as tags_service
from tests.support.click_stores import engine, on_each_store, settings  # noqa: F401 - fixtures
from tests.support.clicks import batch, click
from tests.support.processes import KEY
from tests.support.waiting import PATIENCE

pytestmark = pytest.mark.anyio


@pytest.fixture
def store(admin, monkeypatch):
    """The click store. No job runs, so nothing copies its totals unless a test does."""
    monkeypatch.setattr(totals, "DEADLINE", PATIENCE)
    admin.worker.backends.clicks.storage.open()
    return admin.worker.backends.clicks.storage.store


@pytest.fixture
async def visit(admin, api, store):
    """Make the links `a`, `b` and `c` with the tag `t`, and return what stores clicks on them."""
    ids = {}
    for code in "abc":
        link = {"code": code, "url": f"https://example.com/{code}", "tags": ["t"]}
        ids[code] = int((await api.post("/links", json=link)).json()["id"])

    def store_clicks(**counts):
        clicks = [click(ids[code]) for code, count in counts.items() for _ in range(count)]
        store.add([admin.worker.backends.clicks.import_enricher.enrich(batch(*clicks))])

    return store_clicks


async def get(api, path, **query):
    return (await api.get(path, params=query)).raise_for_status().json()


def clicks_in(page):
    return [(link["code"], link["clicks"]) for link in page["items"]]


def stored_total(admin, code):
    return admin.worker.backends.links.find((0, code)).clicks


@on_each_store
async def test_every_answer_with_a_link_has_its_current_total(admin, api, visit):
    visit(a=1)
    admin.worker.click_jobs.copy_totals()
    visit(a=2, b=1)
    assert (await get(api, "/links/a"))["clicks"] == 3
    assert clicks_in(await get(api, "/links")) == [("c", 0), ("b", 1), ("a", 3)]
    assert clicks_in(await get(api, "/links", q="example.com/a")) == [("a", 3)]
    assert (await api.patch("/links/a", json={"title": "A"})).json()["clicks"] == 3
    await api.delete("/links/a")
    assert clicks_in(await get(api, "/links", deleted=True)) == [("a", 3)]
    assert (await api.post("/links/a/restore")).json()["clicks"] == 3
    assert stored_total(admin, "a") == 1


async def test_a_reused_link_has_its_current_total(admin, api, store):
    link = {"url": "https://example.com/"}
    link_id = int((await api.post("/links", json=link)).json()["id"])
    store.add([admin.worker.backends.clicks.import_enricher.enrich(batch(click(link_id)))])
    assert (await api.post("/links", json=link)).json()["clicks"] == 1


async def test_the_apis_of_shlink_and_yourls_have_current_totals_and_sums(api, visit):
    visit(a=3, b=1)
    shlink = await api.get(
        "http://admin/rest/v3/short-urls?orderBy=nonBotVisits-DESC", headers={"X-Api-Key": KEY}
    )
    listed = shlink.json()["shortUrls"]["data"]
    assert [each["visitsSummary"]["nonBots"] for each in listed] == [3, 1, 0]
    query = {"action": "stats", "filter": "top", "limit": 3, "format": "json", "signature": KEY}
    yourls = await get(api, "http://admin/yourls-api.php", **query)
    assert [int(each["clicks"]) for each in yourls["links"].values()] == [3, 1, 0]
    assert int(yourls["stats"]["total_clicks"]) == 4


async def test_a_tag_sums_current_totals_unless_it_has_too_many_links(api, visit, monkeypatch):
    await api.patch("/links/b", json={"tags": ["t", "Small"]})
    visit(a=3, b=1)
    tags = await get(api, "/tags", sort="-clicks")
    assert [(tag["name"], tag["clicks"]) for tag in tags["items"]] == [("t", 4), ("Small", 1)]
    monkeypatch.setattr(tags_service, "MAX_LINKS_IN_SUMS", 2)
    assert [tag["clicks"] for tag in (await get(api, "/tags"))["items"]] == [1, 0]


async def test_pages_by_clicks_have_each_link_once_and_descend_within(admin, api, visit):
    visit(a=3, b=2, c=1)
    admin.worker.click_jobs.copy_totals()
    visit(b=5, c=9)
    first = await get(api, "/links", sort="-clicks", limit=2)
    second = await get(api, "/links", sort="-clicks", limit=2, cursor=first["next_cursor"])
    assert [clicks_in(first), clicks_in(second)] == [[("b", 7), ("a", 3)], [("c", 10)]]


@on_each_store
async def test_an_export_has_true_totals_which_its_import_finds_unchanged(admin, api, visit):
    visit(a=2, c=1)
    export = await api.get("/exports?format=jsonl")
    assert [json.loads(line)["clicks"] for line in export.text.splitlines()] == [2, 0, 1]
    assert "larger" not in (await api.post("/imports", content=export.content)).text
    grown = export.text.replace('"clicks":2', '"clicks":3')
    assert "larger" in (await api.post("/imports", content=grown)).text


async def test_an_imported_total_adds_to_the_stores_count(admin, api, store):
    await api.post("/imports", content="code,url,clicks\nold,https://example.com/,40\n")
    link_id = int((await get(api, "/links/old"))["id"])
    store.add([admin.worker.backends.clicks.import_enricher.enrich(batch(click(link_id)))])
    assert (await get(api, "/links/old"))["clicks"] == 41


async def test_in_an_outage_lists_have_stored_totals_and_an_export_fails(
    admin, api, store, visit, monkeypatch
):
    def fail(*arguments):
        raise store_unavailable()

    visit(a=1)
    admin.worker.click_jobs.copy_totals()
    visit(a=1)
    monkeypatch.setattr(store, "are_totals_copied", fail)
    assert clicks_in(await get(api, "/links"))[-1] == ("a", 1)
    export = await api.get("/exports")
    assert (export.status_code, "could be too low" in export.text) == (503, True)


async def test_a_frozen_click_store_is_asked_once_and_holds_up_no_list(
    api, store, visit, monkeypatch
):
    asked, thaw = [], threading.Event()
    monkeypatch.setattr(totals, "DEADLINE", 0.05)
    monkeypatch.setattr(backoff.Backoff, "next_pause", lambda _: PATIENCE)
    monkeypatch.setattr(store, "are_totals_copied", lambda: asked.append(1) or thaw.wait(PATIENCE))
    try:
        for _ in range(3):
            assert len((await get(api, "/links"))["items"]) == 3
        assert len(asked) <= 1
    finally:
        thaw.set()


async def test_reading_links_creates_no_click_store(api, tmp_path):
    await api.post("/links", json={"code": "a", "url": "https://example.com/"})
    for path in ("/links", "/links/a", "/tags", "/exports"):
        assert (await api.get(path)).is_success
    assert not (tmp_path / "clicks.duckdb").exists()


@on_each_store
async def test_a_new_limit_counts_earlier_clicks_and_late_ones_ahead_of_the_backlog(
    admin, api, visit, monkeypatch
):
    async def unsettled(self, link):
        return link

    monkeypatch.setattr(ClickLimitStarter, "_recounted", unsettled)
    monkeypatch.setattr(jobs, "TOTALS_IN_A_STEP", 1)
    visit(a=9, b=9, c=2)
    (await api.patch("/links/c", json={"max_clicks": 5})).raise_for_status()
    assert admin.worker.backends.links.find((0, "c")).uses == 2
    visit(c=1)
    admin.worker.click_jobs.copy_totals()
    assert stored_total(admin, "c") == 3


@on_each_store
async def test_a_step_or_a_stop_copies_a_bounded_number_and_the_next_goes_on(
    admin, visit, clock, monkeypatch
):
    monkeypatch.setattr(jobs, "TOTALS_IN_A_STEP", 1)
    click_jobs = admin.worker.click_jobs
    visit(a=1, b=1, c=1)
    click_jobs.finish()
    clock.now += 7
    assert sum(stored_total(admin, code) for code in "abc") < 3
    assert click_jobs.seconds_behind == 7
    for _ in range(3):
        click_jobs.finish()
    assert [stored_total(admin, code) for code in "abc"] == [1, 1, 1]
    assert click_jobs.seconds_behind == 0


@pytest.mark.parametrize(
    ("copied", "work", "rest"), [(2500, 0.05, 2.45), (2500, 9, 5), (10, 0.5, 1), (10, 0, 0.1)]
)
def test_copying_takes_its_share_of_time_but_keeps_a_least_rate(
    admin, store, clock, monkeypatch, copied, work, rest
):
    def copy_totals(receive, most):
        clock.now += work
        receive([(1, link_id) for link_id in range(copied)])

    monkeypatch.setattr(jobs, "time", SimpleNamespace(monotonic=clock))
    monkeypatch.setattr(store, "copy_totals", copy_totals)
    assert admin.worker.click_jobs.copy_totals() == pytest.approx(rest, abs=0.01)
