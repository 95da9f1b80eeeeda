"""A release's links database is migrated on every engine and in every layout."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
import sqlalchemy as sa

from deploy.shards.__main__ import main
from hopline.core.errors import SetupError, UnavailableError
from hopline.ops.doctor import Verdict, examine
from hopline.ops.migrate import migrate_stores
from hopline.storage import mysql, postgres, schema
from hopline.storage.data_folder import DataFolder
from hopline.storage.migrations.upgrade import HEAD, migrate, revision_in
from hopline.wiring.resources import choose_database, open_database
from tests.ops.copy.runs import send
from tests.release.installation import LINKS, opened, settings_for, unpack
from tests.release.layouts import ON_SERVERS, SHARDED, links_as, move_as_released, new_layout
from tests.release.test_stored import RELEASES, assert_whole
from tests.support.engines import database_at
from tests.support.processes import run
from tests.support.shards import upgrade_shards
from tests.support.staff import Holder, Staff
from tests.support.waiting import PATIENCE, eventually

pytestmark = pytest.mark.anyio


class Killed(BaseException):
    pass


@pytest.fixture
def release():
    return RELEASES[0]


@pytest.fixture
def layout(name, release, request, tmp_path):
    """The release's installation in `tmp_path`, with its links in the layout of this name."""
    unpack(release / "data.tar.gz", tmp_path)
    if name == "sqlite":
        return None
    move_as_released(DataFolder(tmp_path).links, layout := new_layout(name, request))
    return layout


def structure(url):
    """Return the names of each table's columns and indexes."""
    with database_at(url) as database, database.reading() as connection:
        found = sa.inspect(connection)
        return {
            table: {each["name"] for each in found.get_columns(table) + found.get_indexes(table)}
            for table in found.get_table_names()
        }


@contextmanager
def after_each_statement(listener):
    sa.event.listen(sa.Engine, "after_cursor_execute", listener)
    try:
        yield
    finally:
        sa.event.remove(sa.Engine, "after_cursor_execute", listener)


def repeat_until_unkilled(work):
    """Kill the work after each of its changes of the schema in turn, and count the kills."""
    seen = set()

    def kill(_connection, _cursor, sql, *_):
        if sql.split()[0] in ("CREATE", "ALTER", "DROP") and sql not in seen:
            seen.add(sql)
            raise Killed

    while True:
        try:
            with after_each_statement(kill):
                work()
        except Killed:
            continue
        return len(seen)


@pytest.mark.parametrize("name", ["sqlite", *ON_SERVERS])
async def test_an_upgrade_that_is_killed_at_every_step_ends_whole_and_shows_nobody_more(
    release, layout, tmp_path, clock
):
    stored = json.loads((release / "data.json").read_text())
    clock.now = stored["now"]
    more = {"database_url": layout.url, "partitioned": layout.is_partitioned} if layout else {}
    if layout and layout.shards:
        assert repeat_until_unkilled(lambda: upgrade_shards(layout.url, layout.shards))
    with closing(choose_database(settings_for(tmp_path, **more), False)) as database:
        assert repeat_until_unkilled(lambda: migrate(database)) > 10
        with database.reading() as connection:
            for table in schema.metadata.tables.values():
                connection.execute(table.select().limit(1)).all()
                indexes = {each["name"] for each in sa.inspect(connection).get_indexes(table.name)}
                is_forwarded = layout and layout.shards and table is schema.links
                assert is_forwarded or indexes == {index.name for index in table.indexes}
        async with opened(tmp_path, clock, **more) as (admin, api, edge):
            await assert_whole(stored, clock, admin, api, edge)
            await assert_old_links_stay_personal(stored, api)
            await assert_old_links_take_the_new_fields(api)


async def assert_old_links_take_the_new_fields(api):
    fields = {"external_id": None, "track_conversions": False, "campaign": None}
    for path in ("/links", "/links?archived=true"):
        links = (await send(api, "GET", path))["items"]
        assert [link | fields for link in links] == links != []
    link = await send(api, "PATCH", "/links/old", external_id="007", track_conversions=True)
    assert (link["external_id"], link["track_conversions"]) == ("007", True)
    assert (await send(api, "GET", "/links?external_id=007"))["items"] == [link]


async def assert_old_links_stay_personal(stored, api):
    owner, colleague = Holder(api, stored), await Staff(api).join("member")
    before = (await owner("GET", "/links")).json()["items"]
    team = (await send(api, "POST", "/teams", name="Sales"))["id"]
    for user_id in (before[0]["owner"], colleague.user["id"]):
        await send(api, "PUT", f"/teams/{team}/members/{user_id}", role="manager")
    assert {link["team"] for link in before} == {None}
    assert "old" not in {link["code"] for link in before}  # This one is the operator's.
    for query in ("", "archived=true", "deleted=true", f"team={team}"):
        assert (await colleague("GET", f"/links?{query}")).json()["items"] == []
    assert await colleague.status("GET", "/links/routed") == 404
    assert (await colleague("GET", "/stats")).json()["clicks"] == 0
    # A link that the release deleted has no target left to come back with.
    assert await owner.status("POST", "/links/deleted/restore") == 404
    assert await owner.status("POST", "/links", **LINKS[0], team=team) == 201
    assert await owner.status("PATCH", "/links/routed", team=team) == 200
    assert await colleague.status("GET", "/links/routed") == 200


@pytest.mark.parametrize("name", SHARDED)
def test_a_start_changes_nothing_until_every_shard_is_upgraded(
    layout, tmp_path, monkeypatch, capsys
):
    settings, before = settings_for(tmp_path, database_url=layout.url), structure(layout.url)
    monkeypatch.setenv("HOPLINE_DATABASE_URL", layout.url)

    def assert_refused(shards):
        with pytest.raises(SetupError, match=f"on {shards}; run .*--upgrade") as refusal:
            open_database(settings).__enter__()
        with pytest.raises(SetupError, match="--upgrade"):
            migrate_stores(settings)
        failures = [each.text for each in examine(settings) if each.verdict is Verdict.FAILED]
        assert failures == [refusal.value.detail]
        assert structure(layout.url) == before
        assert DataFolder(tmp_path).clicks.read_bytes() == clicks

    clicks = DataFolder(tmp_path).clicks.read_bytes()
    assert_refused("shard_0, shard_1, shard_2")
    started = run(
        "serve", cwd=tmp_path, data=tmp_path, database_url=layout.url, port=0, admin_port=0
    )
    assert (started.returncode, "--upgrade" in started.stderr) == (1, True)
    with pytest.raises(SystemExit, match="on shard_1;"):
        main(["--upgrade", *layout.shards[::2]])
    assert_refused("shard_1")
    capsys.readouterr()
    main(["--upgrade", *layout.shards])
    first, second, *_ = capsys.readouterr().out.splitlines()
    assert first.endswith("is up to date")
    assert "now has team_id" in second
    assert structure(layout.url) == before
    with open_database(settings) as database:
        assert revision_in(database) == HEAD


@pytest.mark.parametrize("name", SHARDED)
def test_shards_take_the_columns_and_indexes_of_later_versions(layout):
    later = schema.links.to_metadata(sa.MetaData())
    later.append_column(sa.Column("rank", sa.Integer, nullable=False, server_default="7"))
    index = sa.Index("links_by_rank", later.c.rank)
    with links_as(later):
        added = upgrade_shards(layout.url, layout.shards)[0].partition(" now has ")[2]
    assert {"rank", "links_by_rank"} <= set(added.split(", "))
    for shard in layout.shards:
        assert {"rank", "links_by_rank"} < structure(shard)["links"]
    with database_at(layout.url) as database, database.migrating() as connection:
        definition = sa.schema.CreateColumn(later.c.rank).compile(connection)
        connection.exec_driver_sql(f"ALTER TABLE links ADD COLUMN {definition}")
        index.create(connection)
        assert connection.scalars(sa.select(later.c.rank)).all() == [7] * (len(LINKS) + 1)


@pytest.mark.parametrize("name", SHARDED)
def test_the_upgrade_of_shards_touches_no_other_database(name, layout, request):
    other, before = new_layout(name, request), structure(layout.shards[0])
    for coordinator, shard, reason in [
        (other.url, layout.shards[1], "has no shards"),
        (layout.url, layout.url, "is no shard"),
        (layout.url, other.url, "is no shard"),
    ]:
        with pytest.raises(SetupError, match=reason):
            upgrade_shards(coordinator, [layout.shards[0], shard])
    assert structure(layout.shards[0]) == before


@pytest.mark.parametrize("name", ["postgresql", "mariadb", "mysql"])
def test_a_migration_gives_way_to_a_dump_instead_of_holding_up_redirects(layout, monkeypatch):
    with database_at(layout.url) as dumping, database_at(layout.url) as database:
        with dumping.writing() as dump, monkeypatch.context() as patched:
            dump.execute(sa.select(schema.links.c.code)).all()
            for driver in (mysql, postgres):
                patched.setattr(driver, "LOCK_LIMIT", 1)
            with pytest.raises(UnavailableError):
                migrate(database)
        migrate(database)
        assert revision_in(database) == HEAD


@pytest.mark.parametrize("name", ["postgresql"])
def test_a_migration_that_loses_a_deadlock_to_an_older_process_tries_again(layout):
    has_audit_log, has_links, attempts = threading.Event(), threading.Event(), []

    def is_waiting_for(table):
        with database.reading() as connection:
            query = f"SELECT 1 FROM pg_locks WHERE NOT granted AND relation = '{table}'::regclass"
            return connection.exec_driver_sql(query).all()

    def write():
        with database.writing() as connection:
            # So only the migration looks for the deadlock, which makes it the one that loses.
            connection.exec_driver_sql("SET LOCAL deadlock_timeout = '1h'")
            connection.exec_driver_sql("LOCK audit_log IN ROW EXCLUSIVE MODE")
            has_audit_log.set()
            assert has_links.wait(PATIENCE)
            connection.execute(sa.select(schema.links.c.code)).all()

    def meet_the_writer(_connection, _cursor, sql, *_):
        if sql.startswith("ALTER TABLE links ADD COLUMN team_id"):
            attempts.append(sql)
            has_links.set()
            eventually(lambda: attempts[1:] or is_waiting_for("links"))

    with database_at(layout.url) as database, ThreadPoolExecutor(1) as thread:
        writing = thread.submit(write)
        assert has_audit_log.wait(PATIENCE)
        with after_each_statement(meet_the_writer):
            migrate(database)
        writing.result()
        assert (len(attempts), revision_in(database)) == (2, HEAD)
