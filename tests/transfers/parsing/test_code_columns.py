"""A file's codes are kept, and a column that may hold them is never passed over in silence."""

import json

import pytest

from hopline.core.errors import InvalidError
from tests.support.link_files import read, workbook

pytestmark = pytest.mark.anyio

E = "https://example.com"


def sheet(name, *cells):
    return "\n".join([f"{name},url", *(f"{cell},{E}" for cell in cells)])


def test_rebrandlys_slashtags_are_codes():
    assert read(f"slashtag,destination\nspring,{E}") == [{"code": "spring", "url": E}]


@pytest.mark.parametrize(
    "content",
    [
        sheet("tiny", "aZ3k9Qx", "Spring", "b-2"),
        sheet("name", "wiki", "hr-portal"),
        sheet("path", "/1001", "/1002"),
        sheet("推广码", "春季", "夏季"),
        sheet("Branded", "https://s.example/a", "https://s.example/b"),
        sheet("Kürzel", "a1", "", "b2", "c3", "no good"),
        json.dumps([{"url": E, "tiny": "a1"}, {"url": E}, {"url": E, "tiny": "b2"}]),
        workbook(A=[["hash", "url"], [1001, E], [1002, E]]),
        f"alias,hash,url\n,a1,{E}\n,b2,{E}",
        json.dumps([{"url": E}, {"url": E, "tiny": "b2"}]),
    ],
    ids=range(10),
)
def test_an_unread_column_that_looks_like_codes_is_a_question(content):
    with pytest.raises(InvalidError, match="hold the links' codes"):
        read(content)
    assert all(link == {"url": E} for link in read(content, new_codes=True))


@pytest.mark.parametrize(
    "content",
    [
        sheet("name", "Ann", "Ben", "张三", "Ann Lee"),
        sheet("id", "1", "2"),
        sheet("day", "2026-01-01", "2026-01-02"),
        sheet("team", "north", "north", "south", "north"),
        sheet("utm_source", "wechat", "sms"),
        sheet("contact", "ann@example.com", "ben@example.com"),
        f"tiny,code,url\na1,x,{E}",
        f"tiny,code,url\na1,,{E}\nb2,x,{E}",
    ],
    ids=range(8),
)
def test_other_unread_columns_raise_no_question(content):
    assert {link["url"] for link in read(content)} == {E}


async def test_the_api_stores_nothing_until_the_question_is_answered(send, stored):
    text = sheet("Tiny", "spring", "summer") + f"\na,row,that,{E}"
    asked = await send(text, status=422)
    assert (asked["code"], asked["field"]) == ("unknown_code_column", "code_column")
    for answer in ({"code_column": "other"}, {"code_column": "url"}):
        assert (await send(text, status=422, **answer))["field"] == "code_column"
    assert (await send(text, status=422, code_column="tiny", new_codes=True))[
        "field"
    ] == "new_codes"
    assert await stored() == {}
    assert (await send(text, code_column="tiny"))["notes"] == []
    assert (await stored()).keys() == {"spring", "summer"}


@pytest.mark.parametrize(
    ("name", "cell", "host", "code"),
    [
        ("code", "shop/tea", None, "shop/tea"),
        ("code", "s.example/shop/tea", "s.example", "shop/tea"),
        ("code", "'@me", None, "@me"),
        ("short url", "shop/tea", None, "shop/tea"),
        ("short url", "/shop/tea/", None, "shop/tea"),
        ("short url", "@ann.lee", None, "@ann.lee"),
        ("short url", "go/shop/tea", "go", "shop/tea"),
        ("short url", "localhost:8080/@me", "localhost:8080", "@me"),
        ("short url", "https://s.example/%40me/shop%2Ftea?x=1", "s.example", "@me/shop/tea"),
    ],
)
def test_a_code_with_segments_or_an_at_sign_is_read_whole(name, cell, host, code):
    [link] = read(sheet(name, cell))
    assert (link.get("host"), link["code"]) == (host, code)


def _kutt(code, url):
    link = {"address": code, "target": url, "domain": None, "link": f"https://s.example/{code}"}
    return json.dumps({"data": [link]})


# The header of each product's export, and how it writes a row.
PEERS = {
    "Bitly": ("Link,Custom Link,Destination URL", ",https://s.example/{code},{url}".format),
    "Bitly's selection": ("Bitlink,Long URL", "s.example/{code},{url}".format),
    "Shlink": (
        "domain,shortCode,shortUrl,longUrl,visits",
        "s.example,{code},https://s.example/{code},{url},0".format,
    ),
    "YOURLS": ("keyword\turl", "{code}\t{url}".format),
    "YOURLS's plugin": ("source,target,hits", "/{code}/,{url},0".format),
    "Dub": ("Short link,Destination URL", "https://s.example/{code},{url}".format),
    "Kutt": ("", _kutt),
    "Hopline": ("code,url,domain,code_origin", "{code},{url},sho.rt,custom".format),
}


@pytest.mark.parametrize("order", [1, -1])
async def test_each_peers_codes_with_segments_lead_to_their_own_targets(send, edge, staff, order):
    member = await staff.join("member")
    for number, (name, (header, row)) in enumerate(PEERS.items()):
        codes = [f"shop{number}", f"shop{number}/tea", f"@me{number}", f"@me{number}/a/b/c/d"]
        lines = [row(code=code, url=f"{E}/{code}") for code in codes[::order]]
        summary = await send("\n".join([header, *lines]), member)
        assert (summary["added"], summary["bad_rows"]) == (4, []), name
        for code in codes:
            assert (await edge.visit(f"/{code}")).location == f"{E}/{code}", name


@pytest.mark.parametrize("settings", [{"base_url": "https://sho.rt/s"}])
async def test_only_a_short_link_loses_the_base_path(send, stored):
    await send(f"code,short url,url\ns/a,,{E}\n,https://sho.rt/s/b,{E}\n,https://sho.rt/s/s/c,{E}")
    assert (await stored()).keys() == {"s/a", "b", "s/c"}


async def test_a_row_that_would_take_anothers_visitors_is_refused_also_in_a_dry_run(
    send, edge, staff
):
    ann, ben = await staff.join("member"), await staff.join("member")
    await ann.shorten("shop", f"{E}/ann")
    text = f"code,url\nshop/tea,{E}/ben\nSHOP,{E}/ben\nmine,{E}/ben\nmine/tea,{E}/ben"
    rehearsed, summary = await send(text, ben, dry_run=True), await send(text, ben)
    assert rehearsed == summary | {"dry_run": True}
    refusals = {row["line"]: row["error"]["code"] for row in summary["bad_rows"]}
    assert (summary["added"], refusals) == (2, {2: "code_taken", 3: "code_taken"})
    assert (await edge.visit("/shop/tea")).location == f"{E}/ann"
