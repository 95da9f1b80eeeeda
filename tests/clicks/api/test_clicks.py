import csv
import io

import pytest

from hopline.clicks.service import listing
from tests.support.clicks import import_clicks
from tests.support.visitors import BROWSER

pytestmark = pytest.mark.anyio

CLICK = {"id": "1", "code": "a", "time": "2026-03-01T12:00:00Z"}


async def offer(api, *clicks):
    return (await api.post("/clicks", json={"clicks": clicks})).raise_for_status().json()


async def csv_rows(api, path="/clicks", **query):
    response = (await api.get(path, params={"format": "csv", **query})).raise_for_status()
    assert response.headers["content-type"] == "text/csv; charset=utf-8"
    return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"))))


async def test_a_click_is_listed_with_its_dimensions_and_no_address(api, edge):
    link = await edge.create("活动")
    seen = {"ip": "203.0.113.9", "user_agent": BROWSER, "referer": "https://t.co/secret"}
    await import_clicks(api, {"code": "活动", **seen}, {"code": "活动", "user_agent": "curl/8"})
    [click] = (await api.get("/links/活动/clicks")).json()["items"]
    assert await csv_rows(api) == [click]
    assert len(click.pop("visitor")) == 17
    assert click == {
        "time": "2026-03-01T12:00:00Z",
        "link_id": link["id"],
        "code": "活动",
        "domain": "sho.rt",
        "referrer": "t.co",
        "country": "",
        "region": "",
        "browser": "Mobile Safari",
        "os": "iOS",
        "device": "mobile",
        "arm": "",
        **dict.fromkeys(("city", "language", "trigger", "rule"), ""),
        **dict.fromkeys(("utm_source", "utm_medium", "utm_campaign"), ""),
    }


@pytest.mark.parametrize("limit", [1, 2, 3, 7])
async def test_pages_give_each_click_once_even_when_times_are_equal(api, edge, monkeypatch, limit):
    monkeypatch.setattr(listing, "EXPORT_PAGE", limit)
    await edge.create("a")
    times = [f"2026-03-01T12:00:00.00000{digit}Z" for digit in "3222221"]
    hosts = [f"host{number % 5}.example" for number in range(7)]
    pairs = list(zip(times, hosts, strict=True))
    await import_clicks(api, *({"time": time, "referer": f"http://{host}"} for time, host in pairs))
    clicks, cursor = [], ""
    while cursor is not None:
        page = (await api.get("/clicks", params={"limit": limit, "cursor": cursor})).json()
        clicks, cursor = clicks + page["items"], page["next_cursor"]
    assert [click["time"] for click in clicks] == times
    assert sorted((click["time"], click["referrer"]) for click in clicks) == sorted(pairs)
    assert await csv_rows(api) == clicks
    assert len(await csv_rows(api, referrer="host0.example", to=times[0])) == 1


async def test_a_spreadsheet_gets_text_and_no_formula(api, edge):
    await edge.create("-1-2")
    await import_clicks(api, {"code": "-1-2", "referer": "https://=1+2/"})
    [row] = await csv_rows(api)
    assert (row["code"], row["referrer"]) == ("'-1-2", "'=1+2")


async def test_a_spreadsheet_keeps_a_code_that_looks_like_a_number(api, edge):
    await edge.create("007")
    await import_clicks(api, {"code": "007"})
    assert [row["code"] for row in await csv_rows(api)] == ["'007"]


async def test_a_download_is_refused_before_it_begins(api):
    assert await csv_rows(api) == []
    assert (await api.get("/links/unknown/clicks?format=csv")).status_code == 404
    assert (await api.get("/clicks?cursor=1")).json()["field"] == "cursor"


async def test_a_member_gets_only_the_clicks_of_their_own_links(api, edge, staff):
    member = await staff.join("member")
    await member.shorten("own", "https://example.com/")
    await edge.create("a")
    await import_clicks(api, {}, {"code": "own"})
    assert [each["code"] for each in (await member("GET", "/clicks")).json()["items"]] == ["own"]
    assert [each["code"] for each in (await member("GET", "/stats")).json()["top_links"]] == ["own"]


async def test_an_import_counts_each_id_once_and_shows_in_the_links_total(api, edge):
    await edge.create("a")
    assert await offer(api, CLICK, CLICK) == {"added": 1, "repeated": 1, "refused": []}
    assert await offer(api, CLICK, CLICK | {"id": "2"}) == {
        "added": 1,
        "repeated": 1,
        "refused": [],
    }
    assert (await api.get("/links/a")).json()["clicks"] == 2


async def test_a_bad_click_fails_alone_and_says_why(api, edge):
    await edge.create("a")
    faults = [
        {"code": "unknown"},
        {"domain": "unknown.example"},
        {"time": "2026-03-01 12:00"},
        {"time": "9026-03-01T12:00:00Z"},
        {"ip": "203.0.113"},
        {"referrer": "https://t.co/"},
    ]
    answer = await offer(api, *(CLICK | fault for fault in faults), [], CLICK)
    refused = [(each["index"], each["error"].get("field")) for each in answer["refused"]]
    fields = [None, "domain", "time", "time", "ip", "referrer", None]
    assert (refused, answer["added"]) == (list(enumerate(fields)), 1)


async def test_a_visitor_of_long_ago_counts_once_a_day(api, edge):
    await edge.create("a")
    times = ["1999-12-31T08:00:00Z", "2001-01-01T08:00:00Z", "2005-05-05T08:00:00Z"] * 2
    await import_clicks(api, *({"time": time, "ip": "203.0.113.9"} for time in times))
    report = (await api.get("/stats")).json()
    assert (report["clicks"], report["visitors"]) == (6, 3)


async def test_a_dash_is_nothing_and_a_bare_host_is_a_referrer(api, edge):
    await edge.create("a")
    await import_clicks(api, {"ip": "-", "referer": "-"}, {"referer": "t.co"})
    assert sorted(row["referrer"] for row in await csv_rows(api)) == ["", "t.co"]


async def test_a_click_of_long_ago_leaves_all_time_within_reach(api, edge):
    await edge.create("a")
    await import_clicks(api, "1970-01-01T00:00:00Z", {})
    report = (await api.get("/stats")).json()
    assert (report["clicks"], report["interval"], len(await csv_rows(api))) == (2, "month", 2)
    assert (await api.get("/stats?interval=day")).status_code == 422
