"""Numbered pages, sums and tags, on every database engine."""

import itertools

import pytest
from msgspec.structs import replace

from hopline.auth.models import OPERATOR
from hopline.core.clock import DAY
from hopline.core.errors import ConflictError
from hopline.domains.models import Domain
from hopline.links.jobs import archive_ended
from hopline.links.models import Lifecycle
from hopline.links.scopes import EVERYONE, Scope
from hopline.links.store.links import LinkStore
from hopline.safety.service.screening import TargetScanner
from hopline.safety.store import open_safety_store
from hopline.settings import Settings
from hopline.shlink.models import Column, Ordering, ShlinkFilter, Tags
from hopline.shlink.store import ShlinkQueries
from hopline.tags.models import TagOrder
from hopline.tags.store import TagStore
from hopline.wiring.links import link_services
from tests.support.links import draft, put_domain

pytestmark = [pytest.mark.anyio, pytest.mark.also_sharded]

ANN = replace(OPERATOR, user_id=7)
ANNS, OPERATORS = Scope.owner(7), Scope.owner(None)
ORDERS = {
    Column.CREATED: "abcd",
    Column.CLICKS: "cadb",
    Column.CODE: "abcd",
    Column.URL: "dcba",
    Column.TITLE: "bdca",
}


@pytest.fixture
def services(database, clock):
    put_domain(database, Domain(1, "go.example"))
    screen = TargetScanner(open_safety_store(database), None, False, clock)
    with link_services(Settings(base_url="https://sho.rt"), database, screen, clock) as services:
        yield services


@pytest.fixture
async def made(services, database, clock):
    """By code. `old` is archived and `gone` deleted."""
    made = {}
    for code, caller, url, fields in [
        ("a", OPERATOR, "z.example", {"tags": ["Été", "x"], "title": "Zoo"}),
        ("b", ANN, "y.example", {"tags": ["été", "😀"], "expires_at": clock() + DAY}),
        ("c", ANN, "x.example", {"tags": ["x", "5%"], "domain": "go.example", "title": "ant"}),
        ("d", OPERATOR, "w.example", {"tags": ["😁"], "max_clicks": 1}),
        ("old", ANN, "v.example", {"tags": ["x"], "expires_at": clock() - DAY}),
        ("gone", ANN, "u.example", {"tags": ["x"]}),
    ]:
        made[code] = (await services.creator.create(caller, draft(url, code, **fields))).link
        clock.now += 1
    store = LinkStore(database)
    store.set_clicks([(n, made[code].id) for code, n in {"a": 1, "d": 2, "b": 4, "old": 8}.items()])
    await services.editor.delete(OPERATOR, "gone")
    assert archive_ended(store, clock(), 9) == 1
    return made


async def test_filters_orders_and_sums_agree_with_the_links(made, database, clock):
    index, codes = ShlinkQueries(database), {link.id: code for code, link in made.items()}
    filters = {
        ShlinkFilter(): "abcd",
        ShlinkFilter(scope=ANNS): "bc",
        ShlinkFilter(scope=OPERATORS): "ad",
        ShlinkFilter(domain_id=0): "abd",
        ShlinkFilter(scope=ANNS, domain_id=1): "c",
        ShlinkFilter(text="ÉT"): "ab",
        ShlinkFilter(text="%", scope=ANNS): "c",
        ShlinkFilter(text="tag"): "",
        ShlinkFilter(tags=Tags(("😀", "x"))): "abc",
        ShlinkFilter(tags=Tags(("ÉTÉ", "x"), needs_all=True)): "a",
        ShlinkFilter(without=Tags(("😁", "x"))): "b",
        ShlinkFilter(created_from=made["b"].created_at, created_before=made["d"].created_at): "bc",
        ShlinkFilter(unexpired_at=clock() + 2 * DAY, has_uses_left=True): "acd",
    }
    for (wanted, passing), (column, order) in itertools.product(filters.items(), ORDERS.items()):
        found = index.ids(wanted, Ordering(column, is_descending=False), 0, 9)
        assert [codes[each] for each in found] == [code for code in order if code in passing]
    assert {each: index.count(each) for each in filters} == {
        each: len(passing) for each, passing in filters.items()
    }
    assert index.ids(ShlinkFilter(), Ordering(), skip=1, limit=2) == [made["c"].id, made["b"].id]
    assert index.clicks_by_link(ShlinkFilter(scope=ANNS)) == {made["b"].id: 4, made["c"].id: 0}
    scopes = (EVERYONE, ANNS, OPERATORS, Scope.owner(8))
    assert [index.clicks(scope) for scope in scopes] == [15, 12, 3, 0]
    assert [sum(each.clicks for each in index.totals(one, 9)) for one in scopes] == [15, 12, 3, 0]
    assert len(index.totals(EVERYONE, 2)) == 2
    tagged = TagStore(database).totals(ANNS, ["ÉTÉ", "x"])
    assert sorted((tag, total.clicks) for tag, total in tagged) == [("x", 0), ("été", 4)]
    assert sorted(index.tags_of([made["c"].id])) == [(made["c"].id, "5%"), (made["c"].id, "x")]


@pytest.mark.also_sharded
async def test_every_engine_counts_and_sorts_tags_alike(made, database):
    store = TagStore(database)
    every = [("5%", 1, 0), ("x", 2, 1), ("Été", 2, 5), ("😀", 1, 4), ("😁", 1, 2)]
    assert store.uses(EVERYONE, "", TagOrder.NAME, 0, 9) == every
    assert store.uses(ANNS, "T", TagOrder.NAME, 0, 9) == [("été", 1, 4)]
    assert store.uses(OPERATORS, "", TagOrder.NAME, 0, 2) == [("x", 1, 1), ("Été", 1, 1)]
    assert store.uses(EVERYONE, "", TagOrder.MOST_CLICKS, 1, 2) == every[3:]
    assert store.uses(EVERYONE, "", TagOrder.MOST_LINKS, 0, 2) == every[1:3]
    assert (store.find(ANNS, "ÉTÉ"), store.find(ANNS, "t")) == (("été", 1, 4), None)


async def test_a_renamed_tag_reaches_the_archive_and_brings_no_link_back(made, services):
    await services.tags.rename(OPERATOR, "X", "y")
    a, old = [await services.reader.get(OPERATOR, code) for code in ("a", "old")]
    assert (a.options.tags, a.version > made["a"].version) == (("Été", "y"), True)
    assert (old.options.tags, old.standing, old.clicks) == (("y",), Lifecycle.ARCHIVED, 8)
    assert list(await services.reader.ids(OPERATOR, ["x"])) == []


async def test_a_tag_that_only_the_archive_has_is_still_a_tag(made, services):
    await services.editor.edit(ANN, "c", {"tags": ["5%"]}, "go.example")
    with pytest.raises(ConflictError):
        await services.tags.rename(ANN, "5%", "x")
    await services.tags.rename(ANN, "x", "y")
    assert (await services.reader.get(ANN, "old")).options.tags == ("y",)
