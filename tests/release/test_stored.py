"""What a release has stored opens, whole, in this one."""

import json
from pathlib import Path
from urllib.parse import quote

import psycopg
import pytest

from hopline.core.ip import Client
from hopline.ops.doctor import Verdict, examine
from hopline.ops.restore import restore_folder
from hopline.settings import Settings
from hopline.storage.data_folder import DataFolder
from tests.release.installation import (
    LINKS,
    clickhouse_tables,
    observed,
    opened,
    settings_for,
    unpack,
)
from tests.release.recording import DUMP, OVERLAPPING_URL
from tests.release.teamwork import TEAM
from tests.support.signing_in import new_team
from tests.support.staff import PASSWORD, Holder

pytestmark = pytest.mark.anyio

RELEASES = sorted(file.parent for file in Path(__file__).parent.glob("*/data.json"))
EXPORTS = sorted(Path(__file__).parent.glob("*/export.*"))


def as_far_as(old, new):
    """Without the fields that have been added since."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {name: as_far_as(old[name], value) for name, value in new.items() if name in old}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(as_far_as, old, new))
    return new


async def assert_whole(stored, clock, admin, api, edge):
    expected, seen = stored["seen"], await observed(admin, api, edge, clock, stored.get("given"))
    audit = seen["/audit"]["items"]
    audit[:] = [entry for entry in audit if not entry["action"].startswith("backup")]
    for role in seen["/roles"]["items"] if "given" not in stored else ():
        # Since 0.1.0, the built-in roles that edit links have gained this, and no other role has.
        if role["is_built_in"] and "links:write" in role["permissions"]:
            role["permissions"].remove("conversions:write")
    assert as_far_as(expected, seen) == expected
    user = Holder(api, stored)
    assert await user.status("POST", "/links", **LINKS[0]) == 200
    assert await user.status("POST", "/links", url="https://example.com/new") == 201
    assert (await api.post("/links", json=LINKS[0] | {"code": "archived"})).status_code == 409
    assert await admin.services.sessions.check(stored["email"], PASSWORD, Client())


@pytest.mark.parametrize("kind", ["data", "backup"])
@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
async def test_a_data_folder_and_a_backup_open_whole(release, kind, tmp_path, clock):
    stored = json.loads((release / "data.json").read_text())
    clock.now = stored["now"]
    if kind == "backup":
        restore_folder(Settings(data=tmp_path), release / "backup.tar.gz", None, clock)
        if teamwork := stored["seen"].get("teamwork"):
            # A restore must not revive what may have been ended after the backup.
            teamwork["/invitations"]["items"] = []
            teamwork["/webhooks"]["items"][0] |= {"enabled": False, "disabled_reason": "restored"}
            teamwork["signed in"] |= {"session": False, "invitation": False, "recovery": False}
    else:
        unpack(release / "data.tar.gz", tmp_path)
    async with opened(tmp_path, clock) as parts:
        await assert_whole(stored, clock, *parts)


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
async def test_a_postgresql_database_opens_whole_and_its_overlapping_codes_keep_working(
    release, postgresql, tmp_path, clock
):
    stored, url = json.loads((release / "postgresql.json").read_text()), postgresql.new_url()
    clock.now = stored["now"]
    unpack(release / "postgresql.tar.gz", tmp_path)
    with psycopg.connect(url) as connection:
        connection.execute((tmp_path / DUMP).read_bytes())
    settings, clicks = settings_for(tmp_path, database_url=url), DataFolder(tmp_path).clicks
    as_released = clicks.read_bytes()
    assert Verdict.FAILED not in {each.verdict for each in examine(settings)}
    assert clicks.read_bytes() == as_released
    async with opened(tmp_path, clock, database_url=url) as (admin, api, edge):
        await assert_whole(stored, clock, admin, api, edge)
        assert (await edge.visit(quote(f"/{stored['overlapping']}"))).location == OVERLAPPING_URL
    [overlap] = [each.text for each in examine(settings) if "answers paths" in each.text]
    assert f"/{stored['overlapping']} (" in overlap


@pytest.mark.parametrize("export", EXPORTS, ids=lambda file: f"{file.parent.name}{file.suffix}")
async def test_an_export_imports_with_the_options_of_every_link(export, tmp_path, clock):
    stored = json.loads((export.parent / "data.json").read_text())
    clock.now = stored["now"]
    async with opened(tmp_path, clock) as (_, api, _):
        await new_team(api, TEAM)
        summary = await api.post("/imports?add_domains=true", content=export.read_bytes())
        assert summary.json()["bad_rows"] == []
        imported = {link["code"]: link for link in (await api.get("/links")).json()["items"]}
    # An import gives new ids, and makes no users, campaigns or blocks.
    differing = {"id", "updated_at", "imported_clicks", "owner", "campaign", "state"}
    expected = {
        link["code"]: {name: value for name, value in link.items() if name not in differing}
        for link in stored["seen"]["/links?sort=created_at"]["items"]
    }
    assert as_far_as(expected, imported) == expected


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_clickhouses_tables_change_only_with_their_format(release):
    """Tables that exist are left as they are, and every other test makes its own anew."""
    old, new = json.loads((release / "clickhouse.json").read_text()), clickhouse_tables()
    assert new["format"] > old["format"] or new == old
