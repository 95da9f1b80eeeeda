"""The blocklist and abuse reports."""

import pytest

from tests.support.console import field_errors, text_of

pytestmark = pytest.mark.anyio

HIDING = {"url": "https://fine.example/", "split": [{"url": "https://bad.example/a", "weight": 1}]}


@pytest.fixture
async def moderator(console_of, staff):
    return await console_of(await staff.join("moderator"))


@pytest.fixture
async def reported(api, edge):
    await api.post("/links", json={"code": "prize", **HIDING})
    await edge.visit("/report", "POST", b"link=sho.rt/prize&reason=phishing&details=Wants+a+PIN")


async def blocks(api):
    listed = (await api.get("/blocks")).json()["items"]
    return [(block["kind"], block["value"], block["remark"], block["enabled"]) for block in listed]


async def test_a_block_is_added_switched_off_edited_and_removed(moderator, api):
    assert "Nothing is blocked" in text_of(await moderator.get("/blocks"))
    added = await moderator.submit("/blocks", kind="domain", value="BAD.example", remark="")
    assert "Blocked bad.example." in text_of(await moderator.follow(added))
    await moderator.submit("/blocks/1/switch", off="")
    await moderator.submit("/blocks/1", kind="prefix", value="bad.example/a", remark="a\r\nb")
    assert await blocks(api) == [("prefix", "https://bad.example/a", "a\nb", False)]
    await moderator.submit("/blocks/1/switch", on="")
    assert "In force" in text_of(await moderator.get("/blocks/1"))
    await moderator.submit("/blocks/1/delete")
    assert await blocks(api) == []


@pytest.mark.parametrize(
    ("fields", "faulty"),
    [
        ({"value": "bad.example/a"}, "value"),
        ({"value": "twice.example"}, "value"),
        ({"kind": "wildcard"}, "kind"),
        ({"remark": "x" * 1001}, "remark"),
    ],
)
async def test_a_refused_block_keeps_what_was_typed(moderator, api, fields, faulty):
    for value in ("first.example", "twice.example"):
        await api.post("/blocks", json={"kind": "domain", "value": value})
    typed = {"kind": "domain", "value": "bad.example", "remark": ""} | fields
    for path in ("/blocks", "/blocks/1"):
        page = await moderator.submit(path, **typed)
        assert list(field_errors(page)) == [faulty]
        assert f'value="{typed["value"]}"' in page.text


async def test_an_error_is_in_the_viewers_language(moderator):
    chinese = {"Accept-Language": "zh"}
    page = await moderator.submit("/blocks", chinese, kind="domain", value="10.0.0.0/8")
    assert field_errors(page)["value"].endswith("IP 地址段，不支持按地址段屏蔽。")


async def test_blocks_are_found_by_value_or_remark(moderator, api):
    await api.post("/blocks", json={"kind": "domain", "value": "bank.example"})
    await api.post("/blocks", json={"kind": "domain", "value": "b.example", "remark": "A Bank"})
    await api.post("/blocks", json={"kind": "domain", "value": "other.example"})
    found = text_of(await moderator.get("/blocks?q=bank"))
    assert [host in found for host in ("bank.", "b.example", "other.")] == [True, True, False]
    assert "Nothing matches" in text_of(await moderator.get("/blocks?q=%25"))
    assert (await moderator.get("/blocks?q=%00")).status_code == 422


@pytest.mark.parametrize("settings", [{"threat_feeds": ["/nowhere/hosts.txt"]}])
async def test_a_failing_feed_is_shown_with_the_reason(moderator, admin):
    admin.worker.feeds.refresh_feeds()
    assert "download failed: No such file" in text_of(await moderator.get("/blocks"))


@pytest.mark.usefixtures("reported")
@pytest.mark.parametrize(
    ("choice", "blocked"),
    [
        ({"url": ""}, ["https://bad.example/a", "https://fine.example/"]),
        ({"url": "https://bad.example/a", "whole_domain": ""}, ["bad.example"]),
    ],
)
async def test_a_report_blocks_what_the_moderator_chooses(moderator, api, choice, blocked):
    page = await moderator.get("/reports")
    assert "Wants a PIN" in text_of(page)
    assert 'href="/links/prize"' in page.text
    assert 'href="https://bad' not in page.text
    await moderator.submit("/reports/1/block", **choice)
    assert [value for _, value, _, _ in await blocks(api)] == blocked
    assert "No report is waiting" in text_of(await moderator.get("/reports"))
    assert "sho.rt/prize" in text_of(await moderator.get("/reports?status=blocked"))


@pytest.mark.usefixtures("reported")
async def test_a_dismissed_report_leaves_the_link_alone_and_can_still_be_blocked(moderator, api):
    here = {"Referer": "https://admin/reports?cursor=9"}
    dismissed = await moderator.submit("/reports/1/dismiss", here)
    assert dismissed.headers["location"] == "/reports?cursor=9"
    assert await blocks(api) == []
    assert "Block URL" in text_of(await moderator.get("/reports?status=dismissed"))


@pytest.mark.usefixtures("reported")
async def test_who_may_only_read_sees_no_controls(console_of, staff, api):
    await api.post("/blocks", json={"kind": "domain", "value": "worse.example"})
    reader = await console_of(await staff.join_with("blocks:read", "reports:read"))
    for path in ("/blocks", "/blocks/1", "/reports"):
        text = text_of(await reader.get(path))
        assert ".example" in text
        controls = ("Switch off", "Save", "Remove", "Block URL", "Dismiss ", "See the link")
        assert [control for control in controls if control in text] == []


@pytest.mark.usefixtures("reported")
@pytest.mark.parametrize(
    ("also", "state", "news"),
    [([], "disabled", "so it was disabled"), (["https://new.example/"], "blocked", "leads.")],
)
async def test_the_card_of_an_edited_link_shows_both_targets_and_block_stops_it(
    moderator, api, also, state, news
):
    await api.patch("/links/prize", json={"url": "https://new.example/", "split": None})
    then, now = text_of(await moderator.get("/reports")).split("now leads to")
    assert ("https://bad.example/a" in then, "https://new.example/" in now) == (True, True)
    done = await moderator.submit(
        "/reports/1/block", {"Referer": "https://admin/reports"}, also=also
    )
    assert news in text_of(await moderator.follow(done))
    assert (await api.get("/links/prize")).json()["state"] == state
