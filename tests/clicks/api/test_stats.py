import pytest

from hopline.core.clock import DAY
from tests.support.clicks import import_clicks, shares
from tests.support.places import CHINESE, GERMAN, with_region, write_places
from tests.support.visitors import BROWSER

pytestmark = pytest.mark.anyio

WECHAT = f"{BROWSER} MicroMessenger/8.0.56"
FIREFOX = "Mozilla/5.0 (X11; Linux x86_64; rv:130.0) Gecko/20100101 Firefox/130.0"
BREAKDOWNS = {
    "referrer": "referrers",
    "country": "countries",
    "region": "regions",
    "browser": "browsers",
    "os": "systems",
    "device": "devices",
}


@pytest.fixture
def settings(tmp_path):
    places = write_places(tmp_path / "places.mmdb", with_region)
    return {"geoip_file": places, "trusted_proxies": "127.0.0.1", "country_header": "X-Country"}


@pytest.fixture
def stats(api):
    async def stats(path="/stats", **query):
        return (await api.get(path, params=query)).raise_for_status().json()

    return stats


@pytest.fixture
async def mixed(api, edge):
    await edge.create("a")
    await import_clicks(
        api,
        *[{"ip": CHINESE, "user_agent": WECHAT, "referer": "https://weibo.com/1"}] * 3,
        *[{"ip": GERMAN, "user_agent": FIREFOX, "time": "2026-03-03T12:00:00Z"}] * 2,
        {"ip": GERMAN, "user_agent": "facebookexternalhit/1.1"},
        {},
    )


def points(report):
    return [(point["start"], point["clicks"]) for point in report["series"]]


async def test_a_report_has_every_breakdown_with_the_largest_first(mixed, stats):
    report = await stats("/links/a/stats")
    assert [report[name] for name in ("clicks", "visitors", "bots")] == [6, 3, 1]
    assert {name: list(shares(report[name]).items()) for name in BREAKDOWNS.values()} == {
        "referrers": [("", 3), ("weibo.com", 3)],
        "countries": [("CN", 3), ("DE", 2), ("", 1)],
        "regions": [("Zhejiang, CN", 3), ("Bavaria, DE", 2), ("", 1)],
        "browsers": [("WeChat", 3), ("Firefox", 2), ("", 1)],
        "systems": [("iOS", 3), ("Linux", 2), ("", 1)],
        "devices": [("mobile", 3), ("desktop", 2), ("", 1)],
    }
    days = [("2026-03-01T00:00:00Z", 4), ("2026-03-02T00:00:00Z", 0), ("2026-03-03T00:00:00Z", 2)]
    assert points(report) == days
    assert shares((await stats(top=1))["countries"]) == {"CN": 3}


async def test_each_row_of_a_breakdown_is_a_filter_for_all_the_rest(mixed, stats):
    whole = await stats()
    for dimension, breakdown in BREAKDOWNS.items():
        for name, clicks in shares(whole[breakdown]).items():
            part = await stats(**{dimension: name.swapcase()})
            lists = ("series", "top_links", *BREAKDOWNS.values())
            sums = {sum(row["clicks"] for row in part[each]) for each in lists}
            assert sums == {part["clicks"]} == {clicks}, (dimension, name)
    assert (await stats(country="DE", referrer=""))["clicks"] == 2
    assert (await stats(country="DE", browser="WeChat"))["clicks"] == 0
    assert (await stats(referrer="' OR true --"))["clicks"] == 0


async def test_a_click_falls_on_the_day_and_hour_of_the_viewers_zone(api, edge, stats):
    await edge.create("a")
    await import_clicks(api, "2026-03-01T17:30:00Z")
    seen = [await stats(tz="Asia/Shanghai", interval=each) for each in ("hour", "day", "month")]
    assert list(map(points, seen)) == [
        [("2026-03-02T01:00:00+08:00", 1)],
        [("2026-03-02T00:00:00+08:00", 1)],
        [("2026-03-01T00:00:00+08:00", 1)],
    ]
    [click] = (await stats("/clicks", tz="Asia/Shanghai"))["items"]
    assert click["time"] == "2026-03-02T01:30:00+08:00"


async def test_a_series_spans_its_range_and_sums_to_the_total(api, edge, stats):
    await edge.create("a")
    times = ("06T23:00:00", "07T18:29:59", "07T18:30:00", "09T18:29:59", "09T18:30:00")
    await import_clicks(api, *(f"2026-03-{time}Z" for time in times))
    span = {"from": "2026-03-07T12:00:00+05:30", "to": "2026-03-10T00:00:00+05:30"}
    report = await stats(tz="Asia/Kolkata", **span)
    assert points(report) == [(f"2026-03-0{day}T00:00:00+05:30", 1) for day in (7, 8, 9)]
    assert report["clicks"] == 3


async def test_a_range_without_clicks_has_zeros_up_to_now(stats, clock):
    clock.now = 2.5 * DAY
    assert [clicks for _, clicks in points(await stats(**{"from": "1970-01-01T00:00:00Z"}))] == [
        0
    ] * 3
    assert points(await stats()) == []


@pytest.mark.parametrize(
    ("query", "field"),
    [
        ("tz=Mars/Olympus", "tz"),
        ("interval=week", "interval"),
        ("from=2020-01-01T00:00:00Z&to=2026-01-01T00:00:00Z&interval=hour", "interval"),
        ("domain=unknown.example", "domain"),
        ("referrer=" + "a" * 301, "referrer"),
        ("browser=%00", "browser"),
        ("top=0", "top"),
        ("street=Main", "street"),
        ("compare=previous", "from"),
        ("compare=next&from=2026-03-01T00:00:00Z", "compare"),
    ],
)
async def test_a_bad_request_is_refused_by_its_field(api, query, field):
    response = await api.get(f"/stats?{query}")
    assert (response.status_code, response.json()["field"]) == (422, field)


async def test_a_tag_or_a_domain_narrows_the_links_and_the_top_ones_are_named(api, edge, stats):
    await api.post("/domains", json={"host": "go.example"})
    await edge.create("a", tags=["print"], title="Poster")
    await edge.create("a", tags=["print"], domain="go.example")
    await edge.create("b")
    await edge.create("gone")
    await import_clicks(api, {}, *[{"domain": "go.example"}] * 2, *[{"code": "b"}] * 4)
    await import_clicks(api, *[{"code": "gone"}] * 8)
    await api.delete("/links/gone")
    scopes = [{"tag": "print"}, {"domain": "sho.rt"}, {"tag": "print", "domain": "go.example"}]
    assert [(await stats(**scope))["clicks"] for scope in [*scopes, {"tag": "x"}]] == [3, 5, 2, 0]
    top = [
        (each["short_url"], each["title"], each["clicks"]) for each in (await stats())["top_links"]
    ]
    assert top == [
        ("https://sho.rt/b", None, 4),
        ("https://go.example/a", None, 2),
        ("https://sho.rt/a", "Poster", 1),
    ]


@pytest.mark.parametrize("options", [{}, {"max_clicks": 99}], ids=["plain", "limited"])
async def test_each_arm_has_the_visitors_that_it_got_even_after_an_edit(
    admin, edge, stats, options
):
    arms = [{"url": f"https://example.com/{name}", "weight": 1} for name in "xyz"]
    rule = {"when": {"os": ["linux"]}, "url": arms[0]["url"]}
    await edge.create("a", split=arms[:2], rules=[rule], **options)
    await edge.visit(user_agent=FIREFOX)
    went = [
        (await edge.visit(x_forwarded_for=f"10.0.0.{n}")).headers["location"] for n in range(30)
    ]
    await edge.hand_over(admin)
    x, y, z = (arm["url"] for arm in arms)
    assert shares((await stats("/links/a/stats"))["arms"]) == {x: went.count(x), y: went.count(y)}
    assert (await stats("/links/a/stats", arm=y))["clicks"] == went.count(y)
    await edge.edit("/links/a", split=[arms[2], arms[0]])
    edited = shares((await stats("/links/a/stats"))["arms"])
    assert edited == {z: 0, x: went.count(x), "": went.count(y)}
    assert [click["arm"] for click in (await stats("/clicks"))["items"]].count(x) == went.count(x)


async def test_the_proxys_country_wins_and_the_file_adds_a_region_that_agrees(admin, edge, stats):
    await edge.create("a")
    for country in ("de", "FR", "XX"):
        await edge.visit(x_forwarded_for=GERMAN, x_country=country)
    await edge.hand_over(admin)
    report = await stats()
    assert shares(report["countries"]) == {"DE": 2, "FR": 1}
    assert shares(report["regions"]) == {"Bavaria, DE": 2, "": 1}


@pytest.mark.parametrize(
    "settings", [{"trusted_proxies": "10.0.0.1", "country_header": "X-Country"}]
)
async def test_a_visitor_cannot_name_their_own_country(admin, edge, stats):
    await edge.create("a")
    await edge.visit(x_country="FR")
    await edge.hand_over(admin)
    assert shares((await stats())["countries"]) == {"": 1}


@pytest.mark.parametrize("settings", [{"click_retention": "30d"}])
async def test_retention_keeps_totals_and_drops_details(admin, api, mixed, stats, clock):
    before = await stats()
    clock.now = 1_772_409_600.0 + 30 * DAY  # 30 days after 1 March has ended
    while admin.worker.click_upkeep.summarise_clicks() < 1:
        pass
    after = await stats()
    kept = ("clicks", "visitors", "bots", "series", "top_links")
    assert [after[name] for name in kept] == [before[name] for name in kept]
    assert (after["clicks_without_details"], shares(after["browsers"])) == (4, {"Firefox": 2})
    assert (await api.get("/links/a")).json()["clicks"] == 6


@pytest.fixture
def scans(admin, monkeypatch):
    """The reports that the click store was asked for."""
    reader, scans = admin.worker.backends.clicks.storage.reader, []
    report = reader.report
    monkeypatch.setattr(reader, "report", lambda *asked: scans.append(asked) or report(*asked))
    return scans


@pytest.mark.parametrize("end", ["", "&to=2026-01-01T00:00:00Z"])
async def test_too_many_intervals_are_refused_without_a_scan(api, scans, end):
    response = await api.get(f"/stats?from=1990-01-01T00:00:00Z{end}")
    assert (response.status_code, response.json()["field"], scans) == (422, "interval", [])


async def test_months_in_place_of_too_many_days_take_no_second_scan(api, edge, stats, scans):
    await edge.create("a")
    await import_clicks(api, "1990-01-01T00:00:00Z", "2026-01-01T00:00:00Z")
    assert ((await stats())["interval"], len(scans)) == ("month", 1)
