import html
import re
from urllib.parse import urlencode

import pytest

pytestmark = pytest.mark.anyio

BAD, CLOAK = "https://bad.example/login", "https://example.com/"


@pytest.fixture
def settings():
    return {"trusted_proxies": "127.0.0.1", "base_url": "https://sho.rt/s"}


async def report(edge, link="sho.rt/s/a", address="192.0.2.1", **fields):
    form = urlencode({"link": link, "reason": "phishing", **fields}).encode()
    return await edge.visit("/s/report", "POST", form, x_forwarded_for=address)


async def queue(api, status="open"):
    return (await api.get(f"/reports?status={status}")).json()["items"]


async def test_a_preview_leads_to_the_form_and_the_form_to_the_queue(api, edge):
    link = await edge.create("活动", BAD)
    preview = await edge.visit("/s/%E6%B4%BB%E5%8A%A8+")
    form = await edge.visit(html.unescape(re.search(r'href="(/s/report.*?)"', preview.text)[1]))
    assert f'value="{link["short_url"]}"' in form.text
    assert "Thank you" in (await report(edge, link["short_url"], details="<b>假的</b>\r\n")).text
    assert await queue(api) == [
        {
            "id": "1",
            "link_id": link["id"],
            "short_url": link["short_url"],
            "targets": [BAD],
            "current_targets": [BAD],
            "reason": "phishing",
            "details": "<b>假的</b>",
            "status": "open",
            "created_at": "2027-01-15T08:00:00Z",
        }
    ]


async def test_one_action_blocks_the_reported_target_and_closes_its_reports(api, staff, edge):
    moderator = await staff.join("moderator")
    for code in "ab":
        await edge.create(code, BAD)
    for link in ("sho.rt/s/a", " https://preview.sho.rt/s/a+。", "http://localhost/s/PREVIEW/a"):
        await report(edge, link)
    await edge.edit("/links/a", url=CLOAK)
    assert (await moderator("POST", "/reports/2/block")).json()["status"] == "blocked"
    await edge.caught_up()
    assert [(await edge.visit(path)).status for path in ("/s/a", "/s/b")] == [410, 403]
    assert (len(await queue(api)), len(await queue(api, "blocked"))) == (0, 3)
    assert await moderator.status("POST", "/reports/2/dismiss") == 409


async def test_a_moderator_can_block_the_whole_domain_of_just_one_target(api, edge):
    await edge.create(url=CLOAK, rules=[{"when": {"os": ["ios"]}, "url": BAD}])
    await api.post("/blocks", json={"kind": "domain", "value": "bad.example", "enabled": False})
    await report(edge)
    for url, status in [("https://other.example/", 422), (BAD, 200)]:
        answer = await api.post("/reports/1/block", json={"kind": "domain", "url": url})
        assert answer.status_code == status
    blocks = (await api.get("/blocks")).json()["items"]
    assert [(block["value"], block["enabled"]) for block in blocks] == [("bad.example", True)]


@pytest.mark.parametrize(
    "fields",
    [
        {"link": "sho.rt/s/b"},
        {"link": "other.example/s/a"},
        {"link": '"><b>'},
        {"reason": "x"},
        {"details": "</textarea>" * 99},
    ],
)
async def test_a_bad_report_comes_back_as_text_and_is_not_stored(api, edge, fields):
    await edge.create()
    page = await report(edge, **{"details": "kept"} | fields)
    assert (page.status, 'role="alert"' in page.text, await queue(api)) == (422, True, [])
    assert ("<b>" in page.text, page.text.count("</textarea>")) == (False, 1)
    assert "kept" in page.text or "details" in fields


async def test_reports_are_limited_by_address_even_when_they_name_no_link(edge, clock):
    await edge.create()
    answers = [await report(edge, f"sho.rt/s/{code}") for code in "aaxyza"]
    assert [answer.status for answer in answers] == [200, 200, 422, 422, 422, 429]
    assert answers[-1].headers["retry-after"] == "120"
    assert (await report(edge, address="192.0.2.2")).status == 200


async def test_a_report_that_finds_no_room_is_refused_and_not_thanked_for(api, edge, monkeypatch):
    monkeypatch.setattr("hopline.safety.service.reports.CROWDED", 1)
    monkeypatch.setattr("hopline.safety.service.reports.MAX_ALIKE_WHEN_CROWDED", 1)
    monkeypatch.setattr("hopline.safety.service.reports.MAX_OPEN", 2)
    for code in "abc":
        await edge.create(code)
    statuses = [(await report(edge, f"sho.rt/s/{code}")).status for code in "aabc"]
    assert statuses == [200, 503, 200, 503]
    assert len(await queue(api)) == 2


async def test_junk_reports_do_not_push_out_a_real_one(api, edge):
    await edge.create(url=CLOAK)
    for number in range(21):
        await report(edge, address=f"192.0.2.{number}", details="junk")
    await edge.edit("/links/a", url=BAD)
    assert "Thank you" in (await report(edge, address="192.0.2.99", details="real")).text
    newest, *junk = await queue(api)
    assert (newest["details"], newest["targets"], len(junk)) == ("real", [BAD], 21)


async def test_a_crowded_queue_still_takes_a_report_about_a_new_target(api, edge, monkeypatch):
    monkeypatch.setattr("hopline.safety.service.reports.CROWDED", 1)
    monkeypatch.setattr("hopline.safety.service.reports.MAX_ALIKE_WHEN_CROWDED", 1)
    await edge.create(url=CLOAK)
    assert [(await report(edge)).status for _ in range(2)] == [200, 503]
    await edge.edit("/links/a", url=BAD)
    assert (await report(edge)).status == 200
    assert [each["targets"] for each in await queue(api)] == [[BAD], [CLOAK]]


@pytest.mark.parametrize(
    ("new_target", "blocking", "state", "bystander"),
    [
        (CLOAK, {}, "disabled", 302),
        (CLOAK, {"kind": "domain"}, "disabled", 302),
        (CLOAK, {"url": CLOAK}, "blocked", 403),
        (f"{BAD}?again", {}, "disabled", 302),
        (f"{BAD}#again", {}, "blocked", 403),
        ("https://www.bad.example/", {"kind": "domain"}, "blocked", 403),
    ],
)
async def test_block_stops_an_edited_link_and_spares_a_target_that_nobody_chose(
    api, staff, edge, new_target, blocking, state, bystander
):
    moderator = await staff.join_with("reports:read", "reports:write", "blocks:write")
    await edge.create("a", BAD)
    await edge.create("b", new_target)
    await report(edge)
    await edge.edit("/links/a", url=new_target)
    closed = (await moderator("POST", "/reports/1/block", **blocking)).json()
    assert (closed["targets"], closed["current_targets"]) == ([BAD], [new_target])
    await edge.caught_up()
    link = (await api.get("/links/a")).json()
    assert (link["state"], link["enabled"]) == (state, state == "blocked")
    assert (await edge.visit("/s/a")).status == {"disabled": 410, "blocked": 403}[state]
    assert (await edge.visit("/s/b")).status == bystander


async def test_block_leaves_alone_a_new_link_with_the_reported_ones_code(api, edge):
    await edge.create("a", BAD)
    await report(edge)
    await api.delete("/links/a")
    await edge.create("a", CLOAK)
    assert (await api.post("/reports/1/block")).json()["current_targets"] == []
    assert (await api.get("/links/a")).json()["state"] == "active"


async def test_a_form_that_is_sent_again_stores_one_report(api, edge):
    async def new_form():
        page = await edge.visit("/s/report")
        return re.search(r'name="nonce" value="(.+?)"', page.text)[1]

    await edge.create(url=BAD)
    first, second = await new_form(), await new_form()
    for form, details in [(first, ""), (first, ""), (first, "after Back"), (second, "")]:
        assert "Thank you" in (await report(edge, nonce=form, details=details)).text
    assert [each["details"] for each in await queue(api)] == ["", "after Back", ""]
