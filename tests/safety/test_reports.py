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
            "reason": "phishing",
            "details": "<b>假的</b>",
            "status": "open",
            "created_at": "2027-01-15T08:00:00Z",
        }
    ]


async def test_one_action_blocks_the_reported_target_and_closes_its_reports(api, team, edge):
    moderator = await team.join("moderator")
    for code in "ab":
        await edge.create(code, BAD)
    for link in ("sho.rt/s/a", " https://preview.sho.rt/s/a+。", "http://localhost/s/PREVIEW/a"):
        await report(edge, link)
    await edge.edit("/links/a", url=CLOAK)
    assert (await moderator("POST", "/reports/2/block")).json()["status"] == "blocked"
    await edge.caught_up()
    assert [(await edge.visit(path)).status for path in ("/s/a", "/s/b")] == [302, 403]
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


async def test_the_queue_is_bounded_for_each_link_and_as_a_whole(api, edge, monkeypatch):
    monkeypatch.setattr("hopline.safety.reports.MAX_OPEN_FOR_A_LINK", 1)
    monkeypatch.setattr("hopline.safety.reports.MAX_OPEN", 2)
    for code in "abc":
        await edge.create(code)
    assert [(await report(edge, f"sho.rt/s/{code}")).status for code in "aabc"] == [200] * 3 + [503]
    assert len(await queue(api)) == 2
