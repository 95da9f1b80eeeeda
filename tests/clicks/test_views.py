import html
import re
from datetime import datetime

import pytest

from tests.support.clicks import import_clicks
from tests.support.console import field_errors, text_of
from tests.support.places import CHINESE, with_region, write_places
from tests.support.visitors import BROWSER

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def in_march(clock):
    clock.now = datetime.fromisoformat("2026-03-02T03:04Z").timestamp()


@pytest.fixture
async def clicked(api, edge):
    await edge.create("a", tags=["print"])
    await edge.create("b")
    from_china = {"ip": CHINESE, "user_agent": f"{BROWSER} MicroMessenger/8", "code": "b"}
    await import_clicks(api, "2026-03-01T17:30:00Z", "2026-03-02T03:01:00Z", "2025-04-01T00:00:00Z")
    await import_clicks(api, from_china | {"referer": "https://weibo.com/"})


def clicks(page):
    return int(re.search(r'id="clicks">(\d+)', page.text)[1])


def table(page):
    rows = re.findall(r"<tr data-x.*?<td>(.*?)</td><td>(\d+)", page.text)
    return {re.sub("<.*?>", "", name): int(count) for name, count in rows}


def address_of(page, name):
    rows = re.findall(r'<li><a href="([^"]*)">.*?title="([^"]*)"', page.text, re.DOTALL)
    return next(html.unescape(address) for address, title in rows if title == name)


@pytest.mark.parametrize(
    ("query", "points", "total"),
    [
        ("", 30, 3),
        ("range=today", 4, 1),
        ("range=24h", 24, 3),
        ("range=7d&interval=hour", 6 * 24 + 4, 3),
        ("range=12m", 12, 4),
        ("range=all", 12, 4),
        ("from=2026-03-01&to=2026-03-01", 24, 2),
        ("tag=print&code=&domain=&referrer=", 30, 2),
        ("code=b", 30, 1),
    ],
)
async def test_the_url_says_what_is_shown(console, clicked, query, points, total):
    page = await console.get(f"/analytics?{query}")
    assert (len(table(page)), sum(table(page).values()), clicks(page)) == (points, total, total)


async def test_a_preset_ends_now_whatever_was_imported(api, console, clicked):
    await import_clicks(api, "2030-01-01T00:00:00Z")
    assert clicks(await console.get("/analytics?range=today&_Context__obj=1")) == 1


async def test_days_hours_and_downloads_are_in_the_viewers_zone(console, clicked):
    console.cookies["hopline_zone"] = "Asia/Shanghai"
    today = table(await console.get("/analytics?range=today"))
    assert {name: n for name, n in today.items() if n} == {
        "Mon, Mar 2 01:00": 1,
        "Mon, Mar 2 11:00": 1,
    }
    assert table(await console.get("/analytics"))["Mon, Mar 2, 2026"] == 2
    download = await console.get("/analytics/clicks.csv?from=2026-03-02&to=2026-03-02")
    times = [line.partition(",")[0] for line in download.text.splitlines()[1:]]
    assert times == ["2026-03-02T11:01:00+08:00", "2026-03-02T01:30:00+08:00"]


async def test_a_row_leads_to_its_own_clicks_and_keeps_the_other_filters(console, clicked):
    page = await console.get("/analytics?range=all")
    assert clicks(await console.get(address_of(page, "weibo.com"))) == 1
    direct = await console.get(address_of(page, "Direct"))
    assert address_of(direct, "/a") == "/analytics?range=all&tz=UTC&referrer=%28none%29&code=a"
    assert clicks(await console.get(address_of(direct, "/a"))) == 3


async def test_the_live_count_is_of_five_minutes_whatever_the_range(console, clicked, clock):
    assert (await console.get("/analytics/live?to=2020-01-01")).text == "1"
    assert (await console.get("/analytics/live?code=b")).text == "0"
    clock.now += 121
    assert (await console.get("/analytics/live")).text == "0"


async def test_without_a_source_of_locations_it_says_where_to_get_one(console, clicked):
    assert "db-ip.com" in text_of(await console.get("/analytics"))


class TestWithPlaces:
    @pytest.fixture
    def settings(self, tmp_path):
        return {"geoip_file": write_places(tmp_path / "places.mmdb", with_region)}

    async def test_locations_and_apps_have_their_chinese_names(self, console, clicked):
        text = text_of(await console.get("/analytics?lang=zh-CN&code=b"))
        assert all(f" {name} 1 100%" in text for name in ("中国", "浙江", "微信", "手机"))
        assert "GEOIP_FILE" not in text


@pytest.mark.parametrize(
    ("query", "field"),
    [
        ("from=soon", "from"),
        ("to=9999-12-31", "to"),
        ("from=2026-03-02&to=2026-03-01", "to"),
        ("tag=" + "x" * 999, "tag"),
        ("range=ever", None),
        ("interval=week", None),
        ("from=1970-01-01&interval=hour", None),
    ],
)
async def test_a_bad_url_is_explained_beside_its_field(console, query, field):
    page = await console.get(f"/analytics?{query}")
    assert (page.status_code, list(field_errors(page))) == (422, [field] if field else [])
    assert 'role="alert"' in page.text


async def test_a_member_sees_nothing_of_other_peoples_links(console_of, staff, clicked):
    console = await console_of(await staff.join("member"))
    assert "No clicks in this range" in text_of(await console.get("/analytics?range=all"))
    assert len((await console.get("/analytics/clicks.csv")).text.splitlines()) == 1
    for path in ("", "/live", "/clicks.csv"):
        assert (await console.get(f"/analytics{path}?code=a")).status_code == 404


async def test_an_unknown_time_zone_is_refused_beside_its_field(console):
    page = await console.get("/analytics?tz=Mars/Olympus")
    assert (page.status_code, list(field_errors(page))) == (422, ["tz"])
