"""`hopline copy` carries campaigns, conversions, shared reports and webhooks."""

import pytest

from hopline.wiring.resources import open_database
from tests.ops.copy.runs import copy, running, send, settings_of
from tests.release.installation import opened
from tests.support.engines import database_at
from tests.support.stored_campaigns import (
    TABLES,
    assert_still_works,
    fill_with_campaigns,
    results_of,
)
from tests.support.stored_teams import rows_of

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("engine", ["postgresql", "mariadb", "mysql"])
async def test_campaigns_and_their_results_work_on_the_servers(
    old, new, clock, database_url, clickhouse_url
):
    async with opened(old, clock) as (admin, api, edge):
        made = await fill_with_campaigns(admin, api, edge)
        before = await results_of(api, made)
    with open_database(settings_of(old)) as source:
        rows = rows_of(source, *TABLES)
    servers = {"database_url": database_url, "clickhouse_url": clickhouse_url}
    outcomes = copy(old, clock, **servers)
    assert [outcomes[name].split()[0].strip(":,") for name in ("links", "clicks")] == ["equal"] * 2
    with database_at(database_url) as target:
        copied = rows_of(target, *TABLES)
    for name in TABLES:
        assert sorted(copied[name]) == sorted(rows[name])
    async with running(new, clock, **servers) as api:
        assert await results_of(api, made) == before
        assert (await send(api, "GET", "/webhooks"))["items"][0]["enabled"]
        await assert_still_works(api, made)
