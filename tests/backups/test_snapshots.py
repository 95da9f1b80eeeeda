import gzip
import shutil
import sqlite3
import threading
from contextlib import closing, contextmanager

import pytest

from hopline.backups import snapshots
from hopline.cache.bloom.jobs import IDLE_PAUSE
from hopline.clicks.queue.spool import Spool
from hopline.storage.data_folder import DataFolder
from tests.backups.runs import back_up, make_links, restored, total_and_report
from tests.support.clicks import batch, click
from tests.support.processes import KEY
from tests.support.waiting import PATIENCE

pytestmark = pytest.mark.anyio

ADDRESS = "203.0.113.77"


@pytest.fixture
async def link(api):
    [link] = await make_links(api, 1)
    return link


@pytest.fixture
def spool_clicks(admin, link):
    def spool_clicks(count):
        payload = batch(*[click(int(link["id"]), address=ADDRESS)] * count).encode()
        admin.worker.backends.clicks.spool.append(payload)
        return payload

    return spool_clicks


async def test_a_click_counts_once_wherever_it_was(
    admin, api, link, spool_clicks, elsewhere, clock, monkeypatch
):
    monkeypatch.setattr(snapshots, "MAX_ROUND_BYTES", 1)
    clicks = admin.worker.backends.clicks
    spool_clicks(1)
    admin.worker.click_jobs.finish()
    in_both = spool_clicks(10)
    clicks.ingestion.store_next()  # and its total is not yet copied
    clicks.spool.append(in_both)
    spool_clicks(100)
    clicks.spool.append(b"no batch")
    spool_clicks(1000)
    async with restored(await back_up(api, elsewhere), clock) as new:
        assert await total_and_report(new, link["code"]) == [1111, 1111]
    admin.worker.click_jobs.finish()
    assert await total_and_report(api, link["code"]) == [1111, 1111]


@pytest.mark.parametrize("moment", ["_copy_spool", "_copy_stores", "_settle"])
async def test_the_worker_may_empty_the_spool_at_any_step(
    admin, api, link, spool_clicks, elsewhere, clock, monkeypatch, moment
):
    step = getattr(snapshots.FolderSnapshots, moment)

    def after_a_round(*arguments):
        admin.worker.click_jobs.finish()
        return step(*arguments)

    monkeypatch.setattr(snapshots.FolderSnapshots, moment, after_a_round)
    spool_clicks(3)
    async with restored(await back_up(api, elsewhere), clock) as new:
        assert await total_and_report(new, link["code"]) == [3, 3]


async def test_no_total_runs_ahead_of_the_clicks(
    admin, api, link, spool_clicks, elsewhere, clock, monkeypatch
):
    links_snapshot = snapshots.links_snapshot
    worker = threading.Thread(target=admin.worker.click_jobs.finish)

    @contextmanager
    def between_two_rounds(path):
        spool_clicks(10)
        worker.start()
        worker.join(0.5)  # it would be done by now, if it did not have to wait
        with links_snapshot(path) as write:
            yield lambda target: (worker.join(PATIENCE), write(target))

    monkeypatch.setattr(snapshots, "links_snapshot", between_two_rounds)
    spool_clicks(1)
    file = await back_up(api, elsewhere)
    assert await total_and_report(api, link["code"]) == [11, 11]
    async with restored(file, clock) as new:
        assert await total_and_report(new, link["code"]) == [1, 1]


async def test_a_backup_has_no_address_salt_or_token(admin, api, spool_clicks, elsewhere, tmp_path):
    spool_clicks(1)
    admin.worker.click_jobs.finish()
    spool_clicks(1)
    with closing(sqlite3.connect(tmp_path / "links.db")) as database:
        [(salt,)] = database.execute("SELECT value FROM secrets WHERE name LIKE 'visitors:%'")
        [(code_key,)] = database.execute("SELECT value FROM secrets WHERE name = 'codes'")
    content = gzip.decompress((await back_up(api, elsewhere)).read_bytes())
    address, token = click(address=ADDRESS)[2], DataFolder(tmp_path).read_token().encode()
    assert [each in content for each in (code_key, address, salt, token)] == [True] + [False] * 3


async def test_a_backup_leaves_out_the_saved_filter(admin, api, elsewhere, tmp_path):
    while admin.worker.filter_saver.save_filter() != IDLE_PAUSE:
        pass
    with closing(sqlite3.connect(tmp_path / "links.db")) as database:
        [(state,)] = database.execute("SELECT content FROM filter_state")
        [(piece,)] = database.execute("SELECT content FROM filter_pieces")
    content = gzip.decompress((await back_up(api, elsewhere)).read_bytes())
    assert (state in content, piece[:32] in content) == (False, False)


async def test_accounts_and_their_keys_come_back(api, staff, elsewhere, clock):
    member = await staff.join("member")
    await member.shorten("mine", "https://example.com/mine")
    blog = await member.make_key(yourls_token=True)
    users = (await api.get("/users")).json()
    async with restored(await back_up(api, elsewhere), clock) as new:
        form = {"signature": blog.key["key"], "action": "version"}
        assert (await new.post("http://admin/yourls-api.php", data=form)).status_code == 200
        assert (await new.get("/users")).json() == users
        theirs = await new.get("/links", headers={"Authorization": f"Bearer {member.key['key']}"})
        assert [link["code"] for link in theirs.json()["items"]] == ["mine"]


async def test_only_the_operator_may_back_up_and_it_is_logged(api, staff, console, tmp_path):
    async def status(key):
        return (await api.post("/backups", headers={"Authorization": f"Bearer {key}"})).status_code

    administrator = (await staff.join("admin")).key["key"]
    issued = (await api.post("/keys", json={"name": "all"})).json()["key"]
    keys = (administrator, issued, KEY, DataFolder(tmp_path).read_token())
    assert [await status(key) for key in keys] == [403, 403, 200, 200]
    entries = (await api.get("/audit", params={"kind": "backup"})).json()["items"]
    assert [entry["actor"] for entry in entries] == ["operator"] * 2
    assert entries[0]["subject"] in (await console.get("/audit?kind=backup")).text


async def test_one_backup_is_taken_at_a_time(api, tmp_path):
    with DataFolder(tmp_path).holding_snapshots() as copy:
        refused = await api.post("/backups")
        assert copy.path.exists()
    assert (refused.status_code, refused.json()["code"]) == (409, "backup_running")


async def test_a_backup_does_not_fill_the_servers_disk(api, monkeypatch, tmp_path):
    usage = shutil.disk_usage(tmp_path)._replace(free=snapshots.SPARE_BYTES)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    refused = await api.post("/backups")
    assert (refused.status_code, refused.json()["code"]) == (409, "disk_full")


async def test_a_failed_backup_says_why_leaves_nothing_and_can_be_repeated(
    api, monkeypatch, tmp_path
):
    def fail(*arguments):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Spool, "receipts", fail)
        failed = await api.post("/backups")
    assert failed.status_code == 503
    assert "No space left" in failed.json()["detail"]
    assert not (tmp_path / "backup.tmp").exists()
    assert (await api.post("/backups")).status_code == 200


def test_a_start_removes_the_copies_of_a_killed_backup(installation, tmp_path, request):
    (tmp_path / "backup.tmp").mkdir()
    (tmp_path / "backup.tmp" / "spool.db").touch()
    request.getfixturevalue("admin")
    assert not (tmp_path / "backup.tmp").exists()


async def test_a_restore_trusts_no_cache_that_has_seen_later_changes(
    api, tmp_path, elsewhere, clock
):
    def installation_and_marks(folder):
        with closing(sqlite3.connect(folder / "links.db")) as database:
            marks = database.execute("SELECT zone FROM purge_marks").fetchall()
        return DataFolder(folder).installation(), marks

    with closing(sqlite3.connect(tmp_path / "links.db")) as database, database:
        database.execute("INSERT INTO purge_marks VALUES ('zone', 0, 0)")
    async with restored(await back_up(api, elsewhere), clock):
        installation, marks = installation_and_marks(elsewhere / "restored")
    assert installation not in ("", installation_and_marks(tmp_path)[0])
    assert marks == []
