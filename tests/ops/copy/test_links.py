import shutil

import pytest
import sqlalchemy as sa

from hopline.cache.bloom.models import FilterState, UnusableFilterError
from hopline.cache.bloom.store import FilterStore
from hopline.changefeed.models import FeedPosition
from hopline.core.errors import SetupError
from hopline.ops.copy import links
from hopline.ops.copy.run import copy_server
from hopline.storage import schema
from hopline.storage.data_folder import DataFolder
from hopline.storage.installation import SqlLeases
from hopline.wiring.resources import open_database
from tests.ops.copy.runs import Killed, copy, kill_after, running, send, settings_of, shorten
from tests.support.engines import database_at
from tests.support.logos import image_of, logo_file
from tests.support.staff import PASSWORD, Holder
from tests.support.stored_teams import fill_with_teams, rows_of, seen_by

pytestmark = pytest.mark.anyio

LISTS = ("/links", "/links?tag=春", "/links?sort=-clicks", "/users", "/keys", "/blocks", "/audit")


@pytest.fixture(autouse=True)
def short_pages(monkeypatch):
    monkeypatch.setattr(links, "PAGE_ROWS", 3)


async def lists(api):
    return [await send(api, "GET", path) for path in (*LISTS, "/domains")]


def add_users(database, *emails):
    usual = {"name": "", "password_hash": "", "roles": [], "enabled": True, "created_at": 0.1}
    with database.writing() as connection:
        connection.execute(schema.users.insert(), [usual | {"email": each} for each in emails])


@pytest.mark.parametrize("engine", ["postgresql", "mariadb", "mysql"])
async def test_a_copy_that_is_killed_and_overtaken_ends_equal(old, new, clock, database_url):
    clock.now += 0.123456
    async with running(old, clock) as api:
        with DataFolder(old).claimed(insists=True):
            await send(api, "POST", "/domains", host="go.example")
            await api.put("/domains/1/files/a.txt", content="验证")
            await api.put("/domains/1/logo", content=logo_file())
            for code in ("menu", "MENU", "活动", "😀", "😁", "\uff21", "a-b", "a_b", "gone"):
                await shorten(api, code, tags=["春", code], title="It's 100% \\ true")
            await shorten(api, "menu", domain="go.example", max_clicks=3)
            generated = [(await shorten(api))["code"] for _ in range(3)]
            with pytest.raises(Killed):
                copy(old, clock, kill_after("links", 4), database_url=database_url)
            assert copy(old, clock, database_url=database_url)["links"].startswith("not final")
            with pytest.raises(SetupError, match="unfinished copy"):
                open_database(settings_of(new, database_url=database_url)).__enter__()
        await send(api, "PATCH", "/links/menu", url="https://example.com/new", tags=[])
        await send(api, "DELETE", "/links/gone")
        key = await send(api, "POST", "/keys", name="kept")
        token = await send(api, "POST", "/keys", name="blog", yourls_token=True)
        block = await send(api, "POST", "/blocks", kind="domain", value="bad.example")
        await send(api, "DELETE", f"/blocks/{block['id']}")
        api.worker.backends.links.set_clicks([(7, int((await shorten(api, tags=["春"]))["id"]))])
        before = await lists(api)

    assert copy(old, clock, database_url=database_url)["links"].startswith("equal")
    assert copy(old, clock, database_url=database_url)["links"].endswith(" 0 written")

    async with running(new, clock, database_url=database_url) as api, running(old, clock) as twin:
        assert await lists(api) == before
        assert (await api.get("/domains/1/files/a.txt")).text == "验证"
        assert image_of((await api.get("/domains/1/logo")).content).size == (64, 64)
        headers = {"Authorization": f"Bearer {key['key']}"}
        assert (await api.get("/links/menu", headers=headers)).json()["url"].endswith("/new")
        form = {"signature": token["key"], "action": "version"}
        assert (await api.post("http://admin/yourls-api.php", data=form)).status_code == 200
        made, expected = await shorten(api), await shorten(twin)
        assert made == expected
        assert made["code"] not in generated
        later = await send(api, "POST", "/blocks", kind="domain", value="worse.example")
        assert int(later["id"]) > int(block["id"])


@pytest.mark.parametrize("engine", ["postgresql", "mariadb", "mysql"])
async def test_teams_the_trash_and_sign_ins_are_copied_and_compared(old, new, clock, database_url):
    names = ["teams", "memberships", "trashed_links", "erasures"]
    names += ["invitations", "user_tokens", "identities", "second_factors"]
    async with running(old, clock) as api:
        with open_database(settings_of(old)) as source:
            key = await fill_with_teams(api, source)
            gone = await send(api, "POST", "/teams", name="Gone")
            await send(api, "DELETE", f"/teams/{gone['id']}")
            rows, before = rows_of(source, *names), await seen_by(key)
    assert copy(old, clock, database_url=database_url)["links"].startswith("equal")
    with database_at(database_url) as target:
        with target.writing() as connection:
            for name in names:
                connection.execute(schema.metadata.tables[name].delete())
        assert copy(old, clock, database_url=database_url)["links"].endswith(" 8 written")
        assert rows_of(target, *names) == rows
    async with running(new, clock, database_url=database_url) as api:
        key = Holder(api, key.key)
        assert await seen_by(key) == before
        assert await key.status("GET", "/links/personal") == 404
        assert await key.status("POST", "/links/trashed/restore") == 200
        # The trash and reserved domains may still name a deleted team's id.
        assert int((await send(api, "POST", "/teams", name="Next"))["id"]) > int(gone["id"])


def test_a_copy_leaves_no_saved_filter_in_its_target(old, clock, database_url):
    state = FilterState(1, FeedPosition(0, 0), 0)
    with open_database(settings_of(old)) as source:
        FilterStore(source).restart(state)
    copy(old, clock, database_url=database_url)
    with database_at(database_url) as target:
        FilterStore(target).restart(state)
        assert copy(old, clock, database_url=database_url)["links"].startswith("equal")
        with pytest.raises(UnusableFilterError, match="none has been saved"):
            FilterStore(target).state()


def test_a_unique_value_may_move_to_an_earlier_page_and_old_rows_go(old, clock, database_url):
    users = schema.users
    with open_database(settings_of(old)) as source:
        add_users(source, *(f"user{number}@example.com" for number in range(1, 13)))
        copy(old, clock, database_url=database_url)
        with source.writing() as connection:
            connection.execute(users.delete().where(users.c.id > 2))
            connection.execute(users.update().filter_by(id=1).values(email="user12@example.com"))
    assert copy(old, clock, database_url=database_url)["links"].startswith("equal")
    with database_at(database_url) as target, target.reading() as connection:
        emails = connection.scalars(sa.select(users.c.email).order_by(users.c.id)).all()
    assert emails == ["user12@example.com", "user2@example.com"]


def test_a_target_that_alters_a_row_is_unequal_and_stays_closed(old, new, clock, database_url):
    with open_database(settings_of(old)) as source:
        copy(old, clock, database_url=database_url)
        add_users(source, "editor@example.com")
    with database_at(database_url) as target, target.writing() as connection:
        connection.exec_driver_sql("ALTER TABLE users ALTER created_at TYPE bigint")
    outcomes = copy(old, clock, database_url=database_url)
    assert outcomes == {"links": "NOT EQUAL: the copy differs in users"}
    with pytest.raises(SetupError, match="unfinished copy"):
        open_database(settings_of(new, database_url=database_url)).__enter__()


def test_a_write_during_the_copy_keeps_it_from_being_final(old, clock, database_url):
    def write(subject, done, total):
        if subject == "counters":
            add_users(source, "late@example.com")

    with open_database(settings_of(old)) as source:
        assert copy(old, clock, write, database_url=database_url)["links"].startswith("not final")


async def test_a_target_that_has_gone_live_is_never_overwritten(old, new, clock, database_url):
    async with running(old, clock) as api:
        await shorten(api, "first")
        copy(old, clock, database_url=database_url)
        async with running(new, clock, database_url=database_url) as live:
            await send(live, "POST", "/users", email="a@example.com", name="A", password=PASSWORD)
            await shorten(live, "own")
            before = await lists(live)
            with pytest.raises(SetupError, match="gone live"):
                copy(old, clock, database_url=database_url)
            await shorten(api, "stranded")
            assert copy(old, clock, database_url=database_url)["links"].startswith("NOT EQUAL")
            assert await lists(live) == before


@pytest.mark.parametrize(("engine", "to"), [("postgresql", "mariadb"), ("mysql", "postgresql")])
def test_a_server_is_a_source_too_and_final_without_workers(request, old, clock, database_url, to):
    source = settings_of(old, database_url=database_url)
    # A start with this setting refuses a database that has no partitions.
    target = settings_of(old, database_url=request.getfixturevalue(to).new_url(), partitioned=True)

    def verdict():
        return copy_server(source.database_url, target, clock, lambda *_: None).text

    with open_database(source) as database:
        add_users(database, *(f"user{number}@example.com" for number in range(1, 6)))
        SqlLeases(database).take("leader", "a worker", clock(), clock() + 15)
        assert verdict().startswith("not final")
        with pytest.raises(SetupError, match="unfinished copy"):
            copy_server(target.database_url, source, clock, lambda *_: None)
        with database.writing() as connection:
            connection.execute(schema.users.delete().filter_by(id=5))
    clock.now += 15
    assert verdict().startswith("equal")
    with open_database(target) as database:
        add_users(database, "next@example.com")
        with database.reading() as connection:
            assert sorted(connection.scalars(sa.select(schema.users.c.id))) == [1, 2, 3, 4, 6]
    with pytest.raises(SetupError, match="gone live"):
        verdict()


def test_a_copy_that_another_has_overtaken_writes_no_more(old, new, clock, database_url):
    def overtake(subject, done, total):
        if subject == "changes":
            copy(new, clock, database_url=database_url)

    with open_database(settings_of(old)):
        pass
    shutil.copytree(old, new)
    with open_database(settings_of(old)) as source:
        add_users(source, "stale@example.com")
    with pytest.raises(SetupError, match="finished meanwhile"):
        copy(old, clock, overtake, database_url=database_url)
    with database_at(database_url) as target, target.reading() as connection:
        assert not connection.execute(schema.users.select()).all()


def test_another_installation_is_refused(old, new, clock, database_url):
    with (
        open_database(settings_of(old)),
        open_database(settings_of(new, database_url=database_url)),
        pytest.raises(SetupError, match="another installation's"),
    ):
        copy(old, clock, database_url=database_url)


def test_two_copies_of_a_folder_do_not_run_at_once(old, clock):
    with (
        open_database(settings_of(old)),
        DataFolder(old).being_copied(),
        pytest.raises(SetupError, match="another copy"),
    ):
        copy(old, clock, database_url="postgresql://127.0.0.1:1/none")


def test_a_copy_needs_a_source_and_a_target(old, clock):
    with pytest.raises(SetupError, match="name the targets"):
        copy(old, clock)
    with pytest.raises(SetupError, match=r"no .*links\.db"):
        copy(old, clock, database_url="postgresql://127.0.0.1:1/none")
