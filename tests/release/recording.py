"""Stores a made-up installation with the present version, and notes what it answers."""

import json
import re
import shutil
import subprocess
import tarfile

from hopline.storage.data_folder import DataFolder
from tests.release.installation import E, fill, observed, opened, unpack
from tests.support import engines
from tests.support.waiting import FakeClock

DUMP = "dump.sql"
OVERLAPPING_URL = f"{E}/overlapping"


async def record_data(release, folder):
    """Record a data folder, its backup and its exports."""
    clock = FakeClock()
    async with opened(folder, clock) as (admin, api, edge):
        user, given = await fill(admin, api, edge, clock)
    _pack(release / "data.tar.gz", folder, DataFolder(folder).links)
    async with opened(folder, clock) as (admin, api, edge):
        backup = (await api.post("/backups")).raise_for_status().content
        admin.worker.click_jobs.finish()
        for form in ("csv", "jsonl"):
            export = (await api.get("/exports", params={"format": form})).raise_for_status()
            (release / f"export.{form}").write_bytes(export.content)
    (release / "backup.tar.gz").write_bytes(backup)
    shutil.rmtree(folder)
    folder.mkdir()
    unpack(release / "data.tar.gz", folder)
    async with opened(folder, clock) as parts:
        write_json(release / "data.json", await _notes(parts, clock, user, given))


async def record_postgresql(release, folder):
    """Record a dump of a PostgreSQL database, with the data folder that goes with it."""
    clock = FakeClock()
    with engines.postgresql() as server:
        url = server.new_url()
        async with opened(folder, clock, database_url=url) as (admin, api, edge):
            user, given = await fill(admin, api, edge, clock)
            links = (await user("GET", "/links?tag=print")).json()["items"]
            overlapping = {"code": f"{links[0]['code']}回T退订", "url": OVERLAPPING_URL}
            (await api.post("/links", json=overlapping)).raise_for_status()
        (folder / DUMP).write_text(_dump(url))
        _pack(release / "postgresql.tar.gz", folder, folder / DUMP)
        async with opened(folder, clock, database_url=url) as parts:
            notes = await _notes(parts, clock, user, given)
    write_json(release / "postgresql.json", notes | {"overlapping": overlapping["code"]})


def write_json(file, content, one_to_a_line=False):
    text = json.dumps(content, ensure_ascii=False, indent=1)
    if one_to_a_line:
        lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
        text = "{\n" + ",\n".join(lines) + "\n}"
    file.write_text(text + "\n")


async def _notes(parts, clock, user, given):
    notes = {"now": clock.now, "email": user.user["email"], "key": user.key["key"], "given": given}
    return notes | {"seen": await observed(*parts, clock, given)}


def _dump(url):
    """Return plain statements, without psql's own commands, so that any driver can run them."""
    command = ["pg_dump", "--inserts", "--no-owner", url]
    return re.sub(r"(?m)^\\.*\n", "", subprocess.check_output(command, text=True))


def _pack(file, path, links):
    def unowned(member):
        member.uid = member.gid = member.mtime = 0
        member.uname = member.gname = ""
        return member

    folder = DataFolder(path)
    with tarfile.open(file, "w:gz") as archive:
        for each in (links, folder.clicks, folder.spool, path / "installation"):
            archive.add(each, each.name, filter=unowned)
