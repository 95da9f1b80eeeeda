"""How imported totals, imported single clicks and reused codes go together."""

from datetime import UTC, datetime

import pytest

from hopline.core.clock import DAY, HOUR
from hopline.core.errors import UnavailableError
from hopline.links.lists import LinkQuery
from hopline.links.store.search import imported_clicks_in
from hopline.links.store.totals import ArrivalStore
from hopline.storage.schema import link_arrivals
from tests.support.click_stores import engine, on_each_store, settings  # noqa: F401 - fixtures
from tests.support.clicks import import_clicks

pytestmark = pytest.mark.anyio

E = "https://example.com"
LONG_AGO = "2026-03-01T12:00:00Z"
HISTORY = [{"id": str(number), "code": "a", "time": LONG_AGO} for number in range(3)]


@pytest.fixture
def totals(api, admin):
    async def totals():
        """Return the link's `clicks` and `imported_clicks`, once a worker has copied them."""
        admin.worker.click_jobs.finish()
        link = (await api.get("/links/a")).json()
        return link["clicks"], link["imported_clicks"]

    return totals


async def import_links(api, *rows):
    text = "\n".join(["code,url,clicks,tags", *rows])
    assert (await api.post("/imports", content=text)).json()["added"] == len(rows)


async def offer(api, *clicks):
    return (await api.post("/clicks", json={"clicks": clicks})).raise_for_status().json()


def as_text(time):
    return datetime.fromtimestamp(time, UTC).isoformat()


@on_each_store
async def test_single_clicks_take_the_place_of_their_imported_total(api, totals):
    await import_links(api, f"a,{E},3,spring")
    await offer(api, HISTORY[0])
    assert await totals() == (3, 2)
    for _ in range(2):
        await offer(api, *HISTORY)
        assert await totals() == (3, 0)
    [listed] = (await api.get("/links?tag=spring")).json()["items"]
    assert (listed["clicks"], listed["imported_clicks"]) == (3, 0)
    await import_clicks(api, LONG_AGO)
    assert await totals() == (4, 0)


@on_each_store
async def test_clicks_after_the_move_add_to_the_total_even_after_an_edit(
    api, edge, admin, clock, totals
):
    await import_links(api, f"a,{E},3,")
    clock.now += HOUR
    await edge.visit()
    await edge.hand_over(admin)
    clock.now += HOUR
    await edge.edit("/links/a", title="Edited")
    await import_clicks(api, as_text(clock.now - HOUR), LONG_AGO)
    assert await totals() == (5, 2)


@on_each_store
async def test_a_cdns_clicks_are_no_part_of_an_imported_total(api, totals):
    await import_links(api, f"a,{E},3,")
    await import_clicks(api, {"cached": True}, {"cached": True})
    assert await totals() == (5, 3)
    await import_clicks(api, {}, {"cached": True})
    assert await totals() == (6, 2)


@on_each_store
async def test_bots_and_summarised_clicks_are_taken_off_a_total_too(api, admin, clock, totals):
    await import_links(api, f"a,{E},5,")
    await import_clicks(api, {}, {"user_agent": "curl/8"})
    while admin.worker.backends.clicks.storage.store.summarise(clock.now - DAY):
        pass
    await import_clicks(api, "2026-04-01T12:00:00Z")
    assert await totals() == (4, 2)


async def test_an_import_that_was_cut_off_is_mended_by_running_it_again(api, totals, monkeypatch):
    def fail(*arguments):
        raise UnavailableError("The links database is unavailable. Try again shortly.")

    await import_links(api, f"a,{E},3,")
    with monkeypatch.context() as patch:
        patch.setattr(ArrivalStore, "save", fail)
        assert (await api.post("/clicks", json={"clicks": HISTORY})).status_code == 503
    assert (await offer(api, *HISTORY))["repeated"] == 3
    assert await totals() == (3, 0)


@pytest.mark.parametrize("is_edited", [False, True])
async def test_a_total_that_an_earlier_release_imported_is_replaced_too(
    api, edge, admin, clock, totals, is_edited
):
    await import_links(api, f"a,{E},3,")
    with admin.worker.backends.database.writing() as connection:
        connection.execute(link_arrivals.delete())
    await edge.visit()
    await edge.hand_over(admin)
    clock.now += HOUR
    if is_edited:
        await edge.edit("/links/a", title="Edited")
    await offer(api, HISTORY[0])
    assert await totals() == (4, 2)


async def test_a_click_from_before_a_code_was_reused_is_not_the_new_links(api, edge, clock, totals):
    await edge.create("a")
    await api.delete("/links/a")
    clock.now += HOUR + 0.5
    await edge.create("a")
    # The third is what a log that has only seconds would say of a click just after the creation.
    times = [clock.now - HOUR, clock.now - 0.25, clock.now - 0.5, clock.now + 1]
    names = [{"code": "a"}, {"short_url": "https://sho.rt/a"}] * 2
    clicks = [
        name | {"id": "1", "time": as_text(at)} for name, at in zip(names, times, strict=True)
    ]
    answer = await offer(api, *clicks)
    refused = [(each["index"], each["error"]["code"]) for each in answer["refused"]]
    assert refused == [(0, "not_found"), (1, "not_found")]
    assert await totals() == (2, 0)


async def test_a_link_without_its_creation_time_takes_its_whole_history(api, totals):
    await import_links(api, f"a,{E},,")
    await offer(api, *HISTORY)
    assert await totals() == (3, 0)


def test_the_sum_of_imported_totals_reads_only_links_that_have_one(sqlite):
    with sqlite.reading() as connection:
        query = imported_clicks_in(LinkQuery()).compile(connection)
        values = tuple(query.params[name] for name in query.positiontup)
        plan = connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {query}", values).all()
    assert "link_counts_by_imported" in str(plan)
    assert "SCAN" not in str(plan)
