"""Changes to many links at once, and a link's history."""

import asyncio

import pytest

from hopline.auth.models import BUILT_IN_ROLES, OPERATOR, Caller, Permission
from hopline.core.errors import ForbiddenError, InvalidError, NotFoundError, UnavailableError
from hopline.core.records import Paging
from hopline.links.service.edit import BulkChange
from hopline.links.store.links import LinkStore
from tests.support.links import create, create_all, draft, open_links, walk

pytestmark = pytest.mark.anyio

MEMBER = Caller(7, "member", BUILT_IN_ROLES["member"])
ONLOOKER = Caller(7, "member", MEMBER.permissions | {Permission.LINKS_READ_ALL})


@pytest.fixture
def on_sqlite(sqlite, clock):
    with open_links(sqlite, clock) as links:
        yield links


@pytest.mark.also_sharded
async def test_each_link_of_a_bulk_change_fails_alone(links, monkeypatch):
    monkeypatch.setattr("hopline.links.service.writing.LINKS_IN_A_COMMIT", 2)
    drafts = [
        draft(code="full", tags=list(map(str, range(50)))),
        draft(code="plain", tags=["Old", "kept"]),
        draft(code="tagged", tags=["NEW"]),
    ]
    ids = [outcome.link.id for outcome in await links.create_many(MEMBER, drafts)]
    ids += [(await create(links, code="theirs")).id, 999]
    change = BulkChange(add_tags=[" new "], remove_tags=["old"], enabled=False)
    full, plain, tagged, theirs, unknown = (await links.change_many(ONLOOKER, ids, change)).values()
    assert (plain.options.tags, tagged.options.tags) == (("kept", "new"), ("NEW",))
    assert [*map(type, (full, theirs, unknown))] == [InvalidError, ForbiddenError, NotFoundError]
    assert await walk(links, tags=["new"]) == ["tagged", "plain"]
    assert (await links.get("full")).options.enabled
    assert not (await links.get("plain")).options.enabled

    await links.delete_many(MEMBER, ids[1:])
    assert await walk(links) == ["theirs", "full"]


@pytest.mark.also_sharded
async def test_tags_that_are_added_during_other_edits_are_all_kept(links):
    link = await create(links)
    changes = [BulkChange(add_tags=[tag]) for tag in "abcd"]
    await asyncio.gather(
        links.edit(link.code, {"title": "edited"}),
        *(links.change_many(OPERATOR, [link.id], change) for change in changes),
    )
    options = (await links.get(link.code)).options
    assert (options.title, sorted(options.tags)) == ("edited", list("abcd"))


async def test_a_bulk_change_has_limits_and_needs_the_permission(on_sqlite):
    with pytest.raises(InvalidError, match="at most 1000"):
        await on_sqlite.delete_many(OPERATOR, range(1001))
    with pytest.raises(InvalidError, match="1 to 64"):
        await on_sqlite.change_many(OPERATOR, [1], BulkChange(add_tags=[" "]))
    viewer = Caller(8, "viewer", BUILT_IN_ROLES["viewer"])
    with pytest.raises(ForbiddenError):
        await on_sqlite.change_many(viewer, [1], BulkChange(enabled=False))
    with pytest.raises(ForbiddenError):
        await on_sqlite.delete_many(viewer, [1])


async def test_an_outage_halfway_leaves_it_clear_which_links_were_changed(on_sqlite, monkeypatch):
    ids = [link.id for link in await create_all(on_sqlite, [draft(code=code) for code in "abc"])]
    find = LinkStore.find_by_ids

    def find_only_the_first(store, link_ids):
        if link_ids != ids[:1]:
            raise UnavailableError("down")
        return find(store, link_ids)

    monkeypatch.setattr("hopline.links.service.writing.LINKS_IN_A_COMMIT", 1)
    monkeypatch.setattr(LinkStore, "find_by_ids", find_only_the_first)
    outcomes = await on_sqlite.delete_many(OPERATOR, ids)
    assert [isinstance(outcomes[each], UnavailableError) for each in ids] == [False, True, True]
    assert await walk(on_sqlite) == ["c", "b"]


async def test_a_history_begins_with_one_creation_also_for_a_link_of_a_batch(links, clock):
    alone = (await links.create(MEMBER, draft(code="alone"))).link
    batched, _ = await create_all(links, [draft(code="a"), draft(code="b")])
    clock.now += 5
    for _ in range(2):
        await links.change_many(OPERATOR, [alone.id, batched.id], BulkChange(enabled=False))
    for caller, link in [(MEMBER, alone), (OPERATOR, batched)]:
        edit, creation = (await links.history(caller, link, Paging())).items
        assert edit.changes == {"enabled": {"from": True, "to": False}}
        assert (creation.action, creation.actor) == ("create", caller.name)
        assert creation.at == link.created_at
    with pytest.raises(NotFoundError):
        await links.history(MEMBER, batched, Paging())


async def test_links_are_changed_in_the_order_in_which_their_totals_are_locked(on_sqlite):
    ids = [(await create(on_sqlite, code=code)).id for code in "abc"]
    outcomes = await on_sqlite.change_many(OPERATOR, ids[::-1], BulkChange(add_tags=["t"]))
    assert list(outcomes) == ids[::-1]
    assert sorted(ids, key=lambda link_id: outcomes[link_id].version) == ids
