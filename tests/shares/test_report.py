"""What the reader of a shared report sees, and when they stop seeing it."""

import asyncio
import re
import threading

import pytest

from hopline.shares.service import reports
from tests.support.console import Console, field_errors, text_of
from tests.support.shares import clicks_on, read, share, visit_from
from tests.support.waiting import soon

pytestmark = pytest.mark.anyio


@pytest.fixture
async def ann(api, staff):
    """A member with 6 clicks on her link `ours`, and 7 on her link `hiddencode`."""
    member = await staff.join("member")
    target = "https://example.com/hiddentarget?utm_source=hiddensource"
    await member.shorten("ours", target, title="hiddentitle", tags=["print", "hiddentag"])
    await member.shorten("hiddencode", tags=["other"])
    await visit_from(api, "ours", 6, referer="https://news.example/")
    await visit_from(api, "hiddencode", 7, referer="https://hiddenreferrer.example/")
    return member


@pytest.mark.parametrize("subject", [{"code": "ours"}, {"tag": "PRINT"}])
async def test_no_parameter_widens_or_narrows_a_report(admin, ann, subject):
    made = await share(ann, **subject)
    queries = ["", "code=hiddencode", "tag=other", "tag=", "team=personal", "campaign=1", "arm=x"]
    queries += ["referrer=x", "country=DE", "utm_source=x", "interval=hour", "compare=previous"]
    for query in queries:
        page = await read(admin, made, query)
        assert (clicks_on(page), re.findall(r"hidden[a-z]+", page.text)) == (6, [])
        assert "news.example 6 100%" in text_of(page)
        assert set(re.findall(r'href="(/\w+)', page.text)) == {"/static", "/shared"}


async def test_a_campaigns_report_names_no_recipient(admin, api, ann):
    sheet = "name\n" + "".join(f"hiddenname{n}\n" for n in range(2))
    query = {"name": "Spring", "url": "https://example.com/?utm_source={name}", "id_column": "name"}
    campaign = (await api.post("/campaigns", params=query, content=sheet)).json()["id"]
    links = (await api.get(f"/links?campaign={campaign}")).json()["items"]
    for link in links:
        await visit_from(api, link["code"], 5)
    assert await ann.status("POST", "/shares", campaign=campaign) == 404
    made = (await api.post("/shares", json={"campaign": campaign})).json()
    page = await read(admin, made, "external_id=hiddenname0")
    assert (clicks_on(page), re.findall(r"hidden[a-z]+", page.text)) == (10, [])
    assert not any(link["code"] in page.text for link in links)


async def test_a_few_visitors_get_no_breakdowns(admin, api, ann):
    await visit_from(api, "ours", 4, referer="https://rare.example/", time="2026-02-01T12:00:00Z")
    page = await read(admin, await share(ann, code="ours"), "to=2026-02-01")
    assert (clicks_on(page), "rare.example" in page.text) == (4, False)
    assert "once a range has 5 visitors" in text_of(page)


async def test_the_page_follows_the_readers_language_zone_and_range(admin, ann):
    made, day = await share(ann, code="ours"), "from=2026-03-02&to=2026-03-02"
    reader = {"Accept-Language": "zh-CN", "Cookie": "hopline_zone=Pacific/Auckland"}
    page = await read(admin, made, day, **reader)
    assert (clicks_on(page), "共享" in text_of(page)) == (6, True)
    assert clicks_on(await read(admin, made, day)) == 0
    for query, field in [("from=soon", "from"), ("to=2900-01-01", "to"), ("tz=Mars", "tz")]:
        page = await read(admin, made, query)
        assert (page.status_code, list(field_errors(page))) == (422, [field])


async def test_every_answer_keeps_the_address_from_caches_referrers_and_crawlers(
    admin, ann, caplog
):
    caplog.set_level("DEBUG", "hopline")
    made = await share(ann, code="ours")
    wrong = {"url": made["url"] + "x"}
    for page in [await read(admin, *each) for each in [(made,), (made, "range=x"), (wrong,)]]:
        assert page.headers["cache-control"] == "private, no-store"
        assert page.headers["referrer-policy"] == "no-referrer"
        assert "noindex" in page.headers["x-robots-tag"]
        assert "set-cookie" not in page.headers
    assert made["url"].partition("=")[2] not in caplog.text


async def test_the_token_opens_nothing_else(admin, api, ann):
    token = (await share(ann, code="ours"))["url"].partition("=")[2]
    assert (await Console(admin).get(f"/analytics/clicks.csv?token={token}")).status_code == 303
    assert (
        await api.get("/stats", headers={"Authorization": f"Bearer {token}"})
    ).status_code == 401


async def test_a_share_stays_with_its_link_and_not_with_the_code(admin, api, ann):
    made = await share(ann, code="ours")
    await ann("DELETE", "/links/ours")
    assert clicks_on(await read(admin, made)) == 404
    await ann("POST", "/links/ours/restore")
    assert clicks_on(await read(admin, made)) == 6
    await ann("DELETE", "/links/ours")
    assert (await ann.shorten("ours"))["code"] == "ours"
    assert clicks_on(await read(admin, made)) == 404


async def test_a_share_ends_with_its_expiry_its_key_or_its_revocation(admin, ann, clock):
    soon_after = {"expires_at": "2026-03-02T04:00:00Z"}
    brief_key, revoked_key = await ann.make_key(**soon_after), await ann.make_key()
    made = [await share(holder, code="ours") for holder in (brief_key, revoked_key, ann)]
    made.append(await share(ann, code="ours", **soon_after))
    assert [clicks_on(await read(admin, each)) for each in made] == [6] * 4
    await ann("DELETE", f"/keys/{revoked_key.key['id']}")
    await ann("DELETE", f"/shares/{made[2]['id']}")
    clock.now += 3600
    pages = [await read(admin, each) for each in made]
    assert {(page.status_code, page.text) for page in pages} == {(404, pages[0].text)}


async def test_enabling_a_disabled_maker_does_not_bring_their_shares_back(
    admin, api, ann, console_of
):
    page = await (await console_of(ann)).submit("/shares/new?code=ours")
    made = {"url": re.search(r'id="secret">([^<]*)', page.text)[1]}
    assert clicks_on(await read(admin, made)) == 6
    for enabled in (False, True):
        (await api.patch(ann.path, json={"enabled": enabled})).raise_for_status()
        assert clicks_on(await read(admin, made)) == 404


async def test_a_report_covers_what_its_maker_may_edit_at_the_time(admin, api, ann, team_with):
    team = await team_with("Sales", editor=ann)
    await ann.shorten("theirs", tags=["print"], team=team)
    await visit_from(api, "theirs", 2)
    made = [
        await share(ann, tag="print"),
        await share(ann, "?team=personal", tag="print"),
        await share(ann, f"?team={team}", tag="print"),
        await share(await ann.make_key(team=team), tag="print"),
        await share(ann, team=team),
    ]
    assert [clicks_on(await read(admin, each)) for each in made] == [8, 6, 2, 2, 2]
    await api.put(f"/teams/{team}/members/{ann.user['id']}", json={"role": "viewer"})
    assert [clicks_on(await read(admin, each)) for each in made] == [6, 6, 404, 404, 404]


async def test_seeing_everyones_links_is_no_right_to_publish_them(admin, staff, ann):
    overseer, moderator = await staff.join("viewer", "member"), await staff.join("moderator")
    made = [await share(holder, tag="print") for holder in (overseer, moderator)]
    assert [clicks_on(await read(admin, each)) for each in made] == [0, 6]


async def test_an_address_and_a_share_are_each_rate_limited(admin, ann, clock):
    made, other = await share(ann, code="ours"), await share(ann, tag="print")
    wrong = {"url": made["url"] + "x"}

    async def statuses(each, address, times):
        pages = [
            await read(admin, each, "range=x", **{"X-Forwarded-For": address}) for _ in range(times)
        ]
        return [page.status_code for page in pages]

    assert await statuses(wrong, "192.0.2.1", 31) == [404] * 30 + [429]
    assert (
        await statuses(made, "192.0.2.2", 30) + await statuses(made, "192.0.2.3", 30) == [422] * 60
    )
    assert await statuses(made, "192.0.2.4", 1) + await statuses(other, "192.0.2.4", 1) == [
        429,
        422,
    ]
    clock.now += 2
    assert clicks_on(await read(admin, made, **{"X-Forwarded-For": "192.0.2.1"})) == 6


async def test_slow_shared_reports_leave_a_thread_for_the_console(admin, api, ann, monkeypatch):
    made, reader = await share(ann, code="ours"), admin.worker.backends.clicks.storage.reader
    release, report = threading.Event(), reader.report

    def slow_for_one_link(click_filter, top):
        if click_filter.is_one_link:
            release.wait()
        return report(click_filter, top)

    monkeypatch.setattr(reader, "report", slow_for_one_link)
    monkeypatch.setattr(reports, "MAX_WAITING_READERS", 3)
    readers = [asyncio.create_task(read(admin, made)) for _ in range(4)]
    try:
        await soon(lambda: any(each.done() for each in readers))
        assert (await asyncio.wait_for(api.get("/stats"), 60)).json()["clicks"] == 13
    finally:
        release.set()
    assert sorted(map(clicks_on, await asyncio.gather(*readers))) == [6, 6, 6, 429]
