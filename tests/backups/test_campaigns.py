"""A backup carries campaigns, conversions, shared reports and webhooks."""

from contextlib import closing

import pytest

from hopline.storage.database import SqliteDatabase
from tests.backups.runs import back_up, restored
from tests.release.installation import opened, unpack
from tests.support.stored_campaigns import (
    FORGOTTEN_CELL,
    TABLES,
    assert_still_works,
    fill_with_campaigns,
    order,
    results_of,
)
from tests.support.stored_teams import rows_of

pytestmark = pytest.mark.anyio


async def test_campaigns_come_back_and_no_lost_conversions_id_is_given_again(
    tmp_path, elsewhere, clock
):
    async with opened(tmp_path, clock) as (admin, api, edge):
        made = await fill_with_campaigns(admin, api, edge)
        with closing(SqliteDatabase(tmp_path / "links.db")) as database:
            rows = rows_of(database, *TABLES)
        before, file = await results_of(api, made), await back_up(api, elsewhere)
        lost = (await order(api, made.click_id, "lost")).json()
    unpack(file, elsewhere)
    assert FORGOTTEN_CELL.encode() not in (elsewhere / "links.db").read_bytes()

    async with restored(file, clock, base_url="https://sho.rt") as api:
        with closing(SqliteDatabase(elsewhere / "restored" / "links.db")) as database:
            kept = rows_of(database, *TABLES)
        [held], [webhook] = kept.pop("webhooks"), rows.pop("webhooks")
        assert kept == rows
        assert held._asdict() == webhook._asdict() | {"disabled_reason": "restored"}
        assert await results_of(api, made) == before
        assert await assert_still_works(api, made) > int(lost["id"])
