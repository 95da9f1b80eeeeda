"""What each of the demo's users sees."""

import asyncio
import time

import pytest

from hopline.ops.demo import RESERVED_HOST, email_of, seed
from tests.ops.copy.runs import running, send, settings_of
from tests.support.staff import PASSWORD, Holder

pytestmark = pytest.mark.anyio


async def test_the_demo_has_teams_an_agency_a_reserved_domain_and_a_trash(tmp_path):
    await asyncio.to_thread(seed, settings_of(tmp_path), PASSWORD)
    async with running(tmp_path, time.time) as api:
        users = {user["email"]: user["id"] for user in (await send(api, "GET", "/users"))["items"]}

        async def user(job):
            return Holder(
                api, await send(api, "POST", "/keys", name=job, user_id=users[email_of(job)])
            )

        agency, copywriter, recruiter = [
            await user(job) for job in ("agency", "copywriter", "recruiter")
        ]
        seen = (await agency("GET", "/links")).json()["items"]
        assert {link["code"] for link in seen} == {"pricing", "sale", "会员", "webinar"}
        assert await agency.status("PATCH", "/links/sale", title="Mine") == 403
        [opening] = (await recruiter("GET", "/links")).json()["items"]
        assert RESERVED_HOST in opening["short_url"]
        elsewhere = {"url": "https://example.com/", "domain": RESERVED_HOST}
        assert await copywriter.status("POST", "/links", **elsewhere) == 403
        assert (await copywriter("POST", "/links/flyer/restore")).json()["clicks"] > 100
