"""Reports select their links as these are now, through the mirror or while it cannot answer."""

from datetime import UTC, datetime

import pytest
import sqlalchemy as sa
from msgspec.structs import replace

from hopline.auth.models import OPERATOR
from hopline.changefeed.store import ChangeFeed
from hopline.clicks.mirror import follower
from hopline.clicks.mirror.store import MirrorSource
from hopline.clicks.models.reports import ClickFilter, LabelFilter
from hopline.clicks.service import listing
from hopline.clicks.service.selection import StatsRequest
from hopline.core.clock import DAY
from hopline.core.errors import UnavailableError
from hopline.links.models import Lifecycle
from hopline.storage.schema import changes
from tests.support.click_stores import on_each_store, settings  # noqa: F401 - a fixture
from tests.support.clicks import import_clicks
from tests.support.shlink import Shlink
from tests.support.teams import add_team

pytestmark = [pytest.mark.anyio, on_each_store]


@pytest.fixture
def backends(admin):
    return admin.worker.backends


@pytest.fixture
def id_lists(monkeypatch):
    """The queries for which the links' ids were read into memory."""
    queries, ids_in = [], MirrorSource.ids_in

    def note(source, query):
        queries.append(query)
        return ids_in(source, query)

    monkeypatch.setattr(MirrorSource, "ids_in", note)
    return queries


@pytest.fixture
def make(api):
    async def make(code, clicks=1, **fields):
        body = {"url": f"https://example.com/{code}", "code": code, **fields}
        link = (await api.post("/links", json=body)).raise_for_status().json()
        await import_clicks(api, *[{"code": code, "domain": fields.get("domain")}] * clicks)
        return link

    return make


@pytest.fixture
def seen(api):
    """Returns the number of clicks, on which the report, the list and the download must agree."""

    async def seen(holder=None, **query):
        headers = holder and {"Authorization": f"Bearer {holder.key['key']}"}
        report, page, file = [
            (await api.get(path, params=query | more, headers=headers)).raise_for_status()
            for path, more in (("/stats", {}), ("/clicks", {}), ("/clicks", {"format": "csv"}))
        ]
        assert report.json()["clicks"] == len(page.json()["items"]) == file.text.count("\n") - 1
        return report.json()["clicks"]

    return seen


def catch_up(admin):
    while admin.worker.mirror.mirror_links() < follower.INTERVAL:
        pass


async def test_a_links_history_moves_with_it_at_once(api, staff, backends, make, seen, id_lists):
    ann, bob = await staff.join(), await staff.join("member")
    team = str(add_team(backends.database, roles={ann.user["id"]: "viewer"}))
    await make("a", 1, team=team)
    await make("b", 2)
    assert [await seen(ann), await seen(bob), await seen(team="personal")] == [1, 0, 2]
    (await api.patch("/links/b", json={"team": team})).raise_for_status()
    assert [await seen(ann), await seen(team=team), await seen(team="personal")] == [3, 3, 0]
    (await api.patch("/links/a", json={"team": None, "owner": bob.user["id"]})).raise_for_status()
    assert [await seen(ann), await seen(bob), await seen(bob, team=team)] == [2, 1, 0]
    assert [await seen(ann, team="personal"), await seen(), await seen(team="999")] == [0, 3, 0]
    assert (await api.get("/stats", params={"team": "sales"})).status_code == 422
    assert not id_lists


async def test_tags_and_domains_select_archived_links_too(api, admin, make, seen, id_lists):
    (await api.post("/domains", json={"host": "go.example"})).raise_for_status()
    await make("a", 1, tags=["Été", "it's \\ {x}"])
    await make("b", 2, tags=["été"], domain="go.example")
    assert [await seen(tag="ÉTÉ"), await seen(tag=["été", "it's \\ {x}"])] == [3, 1]
    assert [await seen(domain="sho.rt"), await seen(domain="go.example", tag="été")] == [1, 2]
    (await api.patch("/links/b?domain=go.example", json={"tags": ["new"]})).raise_for_status()
    with admin.worker.backends.links.transaction() as transaction:
        archive(transaction, (0, "a"))
    assert [await seen(tag="été"), await seen(tag="new")] == [1, 2]
    assert not id_lists


def archive(transaction, key):
    old = transaction.find(key)
    new = replace(old, standing=Lifecycle.ARCHIVED, version=transaction.next_position())
    transaction.replace(old, new)


async def test_a_deleted_link_counts_only_among_all_links_until_restored(api, make, seen):
    await make("a", tags=["t"])
    assert await seen(tag="t") == 1
    (await api.delete("/links/a")).raise_for_status()
    assert [await seen(), await seen(tag="t"), await seen(team="personal")] == [1, 0, 0]
    (await api.post("/links/a/restore")).raise_for_status()
    assert [await seen(), await seen(tag="t"), await seen(team="personal")] == [1, 1, 1]


async def test_a_code_that_was_taken_again_unseen_drops_the_earlier_link(api, make, seen):
    await make("a", tags=["old"])
    assert await seen(tag="old") == 1
    (await api.delete("/links/a")).raise_for_status()
    body = {"url": "https://example.com/new", "code": "a", "tags": ["new"]}
    (await api.post("/links", json=body)).raise_for_status()
    assert [await seen(tag="old"), await seen(tag="new"), await seen(team="personal")] == [0, 0, 0]


async def test_answers_are_right_while_the_mirror_fills(
    api, admin, make, seen, id_lists, monkeypatch
):
    monkeypatch.setattr(follower, "ROWS_IN_A_STEP", 3)
    for code in "abcdefg":
        await make(code, tags=["t"])
    assert (await seen(tag="t"), bool(id_lists)) == (7, True)
    for code in "ag":  # one that the mirror has, and one that it lacks
        (await api.patch(f"/links/{code}", json={"tags": []})).raise_for_status()
    admin.worker.mirror.mirror_links()
    assert await seen(tag="t") == 5
    catch_up(admin)
    id_lists.clear()
    assert (await seen(tag="t"), id_lists) == (5, [])
    for code in "bcde":  # more changes than a report applies by itself
        (await api.delete(f"/links/{code}")).raise_for_status()
    assert (await seen(tag="t"), bool(id_lists)) == (1, True)


@pytest.mark.parametrize("fate", ["pruned", "rewound"])
async def test_a_mirror_that_lost_its_place_in_the_feed_is_filled_again(
    api, admin, backends, clock, make, seen, fate
):
    await make("a", 1, tags=["t"])
    await make("b", 2)
    catch_up(admin)
    before = backends.clicks.storage.mirror.progress()
    (await api.patch("/links/a", json={"tags": []})).raise_for_status()
    (await api.patch("/links/b", json={"tags": ["t"]})).raise_for_status()
    if fate == "pruned":
        ChangeFeed(backends.database).prune(clock() + 2 * DAY, 100)
    else:
        with backends.database.writing() as connection:
            connection.execute(sa.update(changes).values(made_at=changes.c.made_at + 1))
    assert await seen(tag="t") == 2
    assert backends.clicks.storage.mirror.progress().generation > before.generation
    catch_up(admin)
    clock.now += follower.OLD_GENERATION_RETENTION
    catch_up(admin)
    old = ClickFilter(labels=LabelFilter(before.generation, [["tag:t"]]))
    assert (backends.clicks.storage.reader.count(old), await seen(tag="t")) == (0, 2)


async def test_pruning_only_what_the_mirror_has_seen_costs_no_refill(admin, backends, clock, make):
    await make("a")
    catch_up(admin)
    before = backends.clicks.storage.mirror.progress()
    await make("b")
    assert ChangeFeed(backends.database).prune(clock() + 2 * DAY, 100)
    catch_up(admin)
    assert backends.clicks.storage.mirror.progress().generation == before.generation


async def test_a_click_store_that_takes_no_writes_still_answers(backends, make, seen, monkeypatch):
    def refuse(*arguments):
        raise UnavailableError("full")

    await make("a", tags=["t"])
    monkeypatch.setattr(backends.clicks.storage.mirror, "save", refuse)
    assert await seen(tag="t") == 1


async def test_a_download_stops_listing_a_link_that_is_lost_meanwhile(
    api, admin, make, monkeypatch
):
    monkeypatch.setattr(listing, "EXPORT_PAGE", 1)
    await make("a", 3, tags=["t"])
    pages = admin.services.click_lister.pages(OPERATOR, StatsRequest(tags=["t"]))
    assert len((await anext(pages)).clicks) == 1
    (await api.delete("/links/a")).raise_for_status()
    assert [page.clicks async for page in pages] == [[]]


async def test_an_erased_link_is_in_no_answer_at_any_stage(api, admin, backends, make, seen):
    await make("a", 2, tags=["t"])
    await make("b", 1, tags=["t"])
    assert await seen(tag="t") == 3
    (await api.delete("/links/a?erase=true")).raise_for_status()
    for stage in (lambda: None, lambda: catch_up(admin), admin.worker.erasing.erase_clicks):
        stage()
        assert [await seen(), await seen(tag="t")] == [1, 1]
    assert not backends.clicks.storage.eraser.due()


async def test_many_erasures_share_a_sweep(api, admin, backends, clock, make, monkeypatch):
    sweeps, erase = [], backends.clicks.storage.eraser.erase
    monkeypatch.setattr(
        backends.clicks.storage.eraser, "erase", lambda ids: sweeps.append(len(ids)) or erase(ids)
    )
    for code in "abcd":
        await make(code)
        (await api.delete(f"/links/{code}?erase=true")).raise_for_status()
        catch_up(admin)
        admin.worker.erasing.erase_clicks()
    clock.now += 240
    admin.worker.erasing.erase_clicks()
    assert sweeps == [1, 3]


async def test_shlinks_visits_are_those_of_the_callers_teams(api, admin, staff, backends, make):
    ann = await staff.join()
    team = str(add_team(backends.database, roles={ann.user["id"]: "viewer"}))
    for code, its_team in (("a", team), ("b", None)):
        await make(code, team=its_team, tags=["t"])
        await import_clicks(api, {"code": code, "user_agent": "curl/8"})
    backends.clicks.storage.store.copy_totals(backends.links.set_clicks)
    rest, summary = Shlink(admin, ann.key["key"]), {"total": 2, "nonBots": 1, "bots": 1}
    assert (await rest.read("/visits"))["visits"]["nonOrphanVisits"] == summary
    assert (await rest.read("/tags/stats"))["tags"]["data"][0]["visitsSummary"] == summary
    for path in ("/visits/non-orphan", "/tags/t/visits", "/short-urls/a/visits"):
        assert len((await rest.read(path))["visits"]["data"]) == 2


async def test_a_command_without_a_server_sweeps_only_its_own_file(
    api, admin, backends, make, engine
):
    link = await make("a")
    (await api.delete("/links/a?erase=true")).raise_for_status()
    admin.worker.sweep_inline()
    left = backends.clicks.storage.reader.count(ClickFilter([int(link["id"])]))
    assert left == {"duckdb": 0, "clickhouse": 1}[engine]


async def test_the_dashboard_and_its_live_count_keep_to_a_team(
    api, staff, console_of, backends, clock, make
):
    ann = await staff.join()
    mine, other = (
        str(add_team(backends.database, name, {ann.user["id"]: "viewer"})) for name in "XY"
    )
    for code, team in (("a", mine), ("b", other), ("c", None)):
        await make(code, team=team)
        await import_clicks(
            api, {"code": code, "time": datetime.fromtimestamp(clock(), UTC).isoformat()}
        )
    console = await console_of(ann)
    assert (await console.get("/analytics/live")).text == "2"
    assert (await console.get(f"/analytics/live?team={mine}")).text == "1"
    page = (await console.get(f"/analytics?team={mine}&range=all")).text
    assert '<dd id="clicks">2</dd>' in page
    assert f'name="team" value="{mine}"' in page
    assert (await console.get(f"/analytics/clicks.csv?team={mine}&range=all")).text.count("\n") == 3
