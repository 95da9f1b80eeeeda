"""A backup carries teams, the trash and sign-ins, but nothing that works only once."""

from contextlib import closing

import pytest

from hopline.accounts.one_time_codes import STEP
from hopline.storage.database import SqliteDatabase
from tests.backups.runs import back_up, restored
from tests.ops.copy.runs import running
from tests.release.installation import unpack
from tests.support.staff import Holder
from tests.support.stored_teams import fill_with_teams, rows_of, seen_by

pytestmark = pytest.mark.anyio

KEPT = ("teams", "memberships", "trashed_links", "erasures", "identities")


async def test_teams_and_the_trash_come_back_but_no_one_time_secret_does(
    tmp_path, elsewhere, clock
):
    async with running(tmp_path, clock) as api:
        with closing(SqliteDatabase(tmp_path / "links.db")) as database:
            key = await fill_with_teams(api, database)
            kept, once = rows_of(database, *KEPT), rows_of(database, "invitations", "user_tokens")
        before, file = await seen_by(key), await back_up(api, elsewhere)
    unpack(file, elsewhere)
    content = (elsewhere / "links.db").read_bytes()
    assert [name for name, [row] in once.items() if row.digest in content] == []
    assert b"trashed-target" in content
    assert b"erased-target" not in content

    async with restored(file, clock, base_url="https://sho.rt") as api:
        with closing(SqliteDatabase(elsewhere / "restored" / "links.db")) as database:
            assert rows_of(database, *KEPT) == kept
            [factor] = rows_of(database, "second_factors")["second_factors"]
        assert (factor.secret, factor.recovery_digests) == ("A" * 32, [])
        assert factor.last_step == clock.now // STEP + 1
        key = Holder(api, key.key)
        assert await seen_by(key) == before
        assert await key.status("GET", "/links/personal") == 404
        assert await key.status("POST", "/links/trashed/restore") == 200
        assert await key.status("POST", "/links/erased/restore") == 404
