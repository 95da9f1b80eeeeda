"""Restoring deleted links, and erasing them from the links database."""

import pytest
import sqlalchemy as sa

from hopline.core.clock import DAY
from hopline.core.errors import ConflictError, ForbiddenError, NotFoundError
from hopline.core.records import Paging
from hopline.domains.models import Domain
from hopline.links.jobs import TrashEmptying, archive_ended
from hopline.links.models import Lifecycle
from hopline.storage.schema import erasures, metadata
from tests.support.links import put_domain

pytestmark = pytest.mark.anyio

SECRET = {"url": "https://example.com/private-0042", "title": "private", "tags": ["private"]}


@pytest.fixture
def one(company_on_sqlite):
    return company_on_sqlite


async def trash_of(company, name):
    return await company.codes(name, lifecycle=Lifecycle.DELETED, limit=2)


def tables_with(database, text):
    with database.reading() as connection:
        return [
            name
            for name, table in metadata.tables.items()
            if text in repr(connection.execute(table.select()).all())
        ]


@pytest.mark.also_sharded
@pytest.mark.also_partitioned
async def test_a_restored_link_has_its_id_options_and_clicks(company, clock):
    link = await company.make("editor", "a", company.teams.sales, **SECRET)
    company.store.set_clicks([(3, link.id)])
    await company.delete("editor", "a")
    company.store.set_clicks([(4, link.id)])  # A click was still on its way.
    assert (await company.codes("viewer"), await trash_of(company, "viewer")) == ([], ["a"])
    clock.now += 29 * DAY
    back = await company.trash.restore(company.caller("agency"), "a")
    assert back == await company.get("viewer", "a")
    assert (back.id, back.options, back.clicks) == (link.id, link.options, 4)
    assert (back.created_at, back.team_id) == (link.created_at, link.team_id)
    assert await company.codes("viewer", tags=("private",)) == ["a"]
    assert await trash_of(company, "admin") == []
    history = company.store.entries_about(link.id, Paging()).items
    assert [entry.action for entry in history] == ["restore", "delete", "create"]


async def test_the_trash_lists_the_callers_links_by_time_of_deletion(company, clock):
    homes = {"a": None, "b": company.teams.sales, "c": company.teams.hr, "d": None}
    for code, team in homes.items():
        await company.make("editor", code, team, expires_at=clock() + 1 if code == "d" else None)
    archive_ended(company.store, clock() + 2, 10)
    for code in "cdab":
        clock.now += 1
        await company.delete("editor", code)
    assert await trash_of(company, "editor") == list("badc")
    assert await trash_of(company, "outsider") == ["c"]
    assert await company.codes("editor", lifecycle=Lifecycle.ARCHIVED) == []
    assert await company.codes("admin", lifecycle=Lifecycle.DELETED, text="example") == list("badc")


async def test_only_someone_who_may_edit_a_link_restores_or_erases_it(one):
    await one.make("editor", "a", one.teams.sales)
    await one.delete("editor", "a")
    await one.make("agency", "b")
    for action in (one.trash.restore, one.trash.erase):
        with pytest.raises(NotFoundError):
            await action(one.caller("outsider"), "a")
        with pytest.raises(ForbiddenError):
            await action(one.caller("viewer"), "a")
    with pytest.raises(NotFoundError):
        await one.trash.restore(one.caller("agency"), "b")


async def test_a_link_whose_code_was_taken_again_comes_back_only_once_that_is_free(company):
    first, caller = await company.make("editor", "a", title="First"), company.caller("editor")
    await company.delete("editor", "a")
    second = await company.make("editor", "a", title="Second")
    with pytest.raises(ConflictError):
        await company.trash.restore(caller, "a")
    await company.delete("editor", "a")
    assert (await company.trash.restore(caller, "a")).id == second.id
    await company.delete("editor", "a")
    await company.trash.restore(caller, "a", link_id=first.id)
    assert (await company.get("editor", "a")).options.title == "First"
    assert await trash_of(company, "editor") == ["a"]


async def test_a_restore_does_not_take_a_code_from_a_strangers_deleted_link(one):
    mine = await one.make("editor", "a")
    await one.delete("editor", "a")
    await one.make("admin", "a")
    await one.delete("admin", "a")
    with pytest.raises(ConflictError):
        await one.trash.restore(one.caller("editor"), "a", link_id=mine.id)


async def test_a_link_leaves_the_trash_after_the_retention_and_keeps_its_code(company, clock):
    for code in "ab":
        await company.make("editor", code)
        await company.delete("editor", code)
        clock.now += 15 * DAY
    with pytest.raises(NotFoundError):
        await company.trash.restore(company.caller("editor"), "a")
    clock.now += 1
    TrashEmptying(company.store, 30 * DAY, clock).empty_trash()
    assert await trash_of(company, "editor") == ["b"]
    with pytest.raises(ConflictError):
        await company.make("outsider", "a")


async def test_a_link_of_a_deleted_team_comes_back_as_the_restorers(one):
    await one.make("editor", "a", one.teams.sales)
    await one.delete("editor", "a")
    with one.accounts.writing() as tables:
        tables.teams.delete(id=int(one.teams.sales))
        tables.memberships.delete(team_id=int(one.teams.sales))
    back = await one.trash.restore(one.caller("admin"), "a")
    assert (back.team_id, back.owner_id) == (None, one.ids["admin"])


async def test_a_link_does_not_come_back_on_a_removed_domain(one):
    put_domain(one.database, Domain(1, "go.example"))
    await one.services.domains.current([1])
    link = await one.make("editor", "a", domain="go.example")
    await one.delete("editor", "a", "go.example")
    put_domain(one.database, Domain(1, "go.example", is_removed=True))
    outcomes = await one.trash.restore_many(one.caller("editor"), [link.id, 999])
    assert list(map(type, outcomes.values())) == [ConflictError, NotFoundError]


@pytest.mark.also_sharded
@pytest.mark.parametrize("place", ["in use", "archive", "trash", "past the trash"])
async def test_an_erased_link_leaves_only_its_tombstone(company, clock, place):
    link = await company.make("editor", "a", expires_at=clock() + 1, **SECRET)
    await company.edit("editor", "a", title="private too")
    if place == "archive":
        archive_ended(company.store, clock() + 2, 10)
    if "trash" in place:
        await company.delete("editor", "a")
    if place == "past the trash":
        clock.now += 31 * DAY
        TrashEmptying(company.store, 30 * DAY, clock).empty_trash()
    assert tables_with(company.database, "private")
    for _ in range(2):
        await company.trash.erase(company.caller("editor"), "a")
    assert tables_with(company.database, "private") == []
    with company.database.reading() as connection:
        assert connection.scalars(sa.select(erasures.c.link_id)).all() == [link.id]
    with pytest.raises(NotFoundError):
        await company.trash.restore(company.caller("editor"), "a")
    with pytest.raises(ConflictError):
        await company.make("outsider", "a")


async def test_an_earlier_link_is_erased_by_its_id_and_the_present_one_stays(one, clock):
    earlier = []
    for _ in range(2):
        earlier.append(await one.make("editor", "a", **SECRET))
        await one.delete("editor", "a")
        clock.now += 20 * DAY
    TrashEmptying(one.store, 30 * DAY, clock).empty_trash()
    present, other = await one.make("editor", "a"), await one.make("editor", "b")
    await one.trash.erase(one.caller("editor"), "a", link_id=earlier[1].id)
    for name, link_id in [("editor", earlier[0].id), ("admin", other.id), ("admin", 999)]:
        with pytest.raises(NotFoundError):
            await one.trash.erase(one.caller(name), "a", link_id=link_id)
    await one.trash.erase(one.caller("admin"), "a", link_id=earlier[0].id)
    assert tables_with(one.database, "private") == []
    assert await one.get("editor", "a") == present
