"""The edge, the API and the abuse form agree on which link a path means."""

import asyncio
import socket
from urllib.parse import quote

import pytest

from fuzz.wire import Wire
from hopline.changefeed.store import ChangeFeed
from hopline.clicks.models.batches import Batch
from hopline.ops.doctor import examine
from tests.support.processes import KEY
from tests.support.visitors import Visitor
from tests.support.waiting import PATIENCE

pytestmark = pytest.mark.anyio

E = "https://example.com"


async def outcomes(edge, *paths, **headers):
    """Each path is visited twice, since the second answer comes from memory."""
    first, second = [[await edge.visit(quote(path), **headers) for path in paths] for _ in "12"]
    assert [each.location for each in first] == [each.location for each in second]
    return [(each.location or "").removeprefix(f"{E}/") or each.status for each in first]


async def test_a_code_may_have_segments_and_the_longest_reading_decides(edge):
    for code in ("shop", "shop/tea", "@me"):
        await edge.create(code, f"{E}/{code}")
    paths = ["/shop/tea", "/SHOP/Tea", "/shop/tea/x", "/shop/tea回T退订", "/shop/coffee", "/@me"]
    assert await outcomes(edge, *paths) == ["shop/tea"] * 4 + ["shop", "@me"]


async def test_a_code_with_slashes_is_one_segment_in_every_route(edge, api, console):
    for code in ("shop", "shop/qr"):
        await edge.create(code, f"{E}/{code}")
    assert (await api.patch("/links/shop%2fqr", json={"title": "QR"})).json()["code"] == "shop/qr"
    paths = [f"/links/shop%2Fqr{part}" for part in ("", "/qr", "/stats", "/clicks")]
    assert [(await api.get(path)).status_code for path in paths] == [200] * 4
    assert (await api.put("/hot/shop%2Fqr")).is_success
    assert 'href="/links/shop%2Fqr"' in (await console.get("/links")).text
    assert f"{E}/shop/qr" in (await console.get("/links/shop%2Fqr")).text
    for code in ("shop/qr", "shop%2Fqr"):
        answer = await api.get(
            f"http://admin/rest/v3/short-urls/{code}", headers={"X-Api-Key": KEY}
        )
        assert answer.json()["shortUrl"] == "https://sho.rt/shop/qr"
    assert (await api.delete("/links/shop%2Fqr")).status_code == 204
    assert [link["code"] for link in (await api.get("/links")).json()["items"]] == ["shop"]


async def test_abuse_reports_and_imported_clicks_go_to_the_link_that_a_visitor_reaches(edge, api):
    for code in ("shop", "shop/tea", "shop/gone"):
        await edge.create(code)
    await api.delete("/links/shop%2Fgone")
    urls = ["https://www.sho.rt/SHOP/tea/x", "https://sho.rt/shop/gone"]
    for url in urls:
        await edge.visit("/report", "POST", f"link={url}&reason=spam".encode())
    reports = (await api.get("/reports")).json()["items"]
    assert [report["short_url"] for report in reports] == ["https://sho.rt/shop/tea"]
    clicks = [{"id": url, "time": "2028-01-01T00:00:00Z", "short_url": url} for url in urls]
    assert (await api.post("/clicks", json={"clicks": clicks})).json()["added"] == 1
    assert (await api.get("/links/shop%2Ftea")).json()["clicks"] == 1


async def test_capitals_find_a_custom_code_but_no_generated_one(edge, api):
    await edge.create("menu", f"{E}/menu")
    imported = '[{"code": "abcdefg", "url": "https://example.com/g", "code_origin": "generated"}]'
    (await api.post("/imports", content=imported)).raise_for_status()
    found = await outcomes(edge, "/MENU", "/Menu.", "/abcdefg", "/ABCDEFG")
    assert found == ["menu", "menu", "g", 404]


async def test_a_deleted_link_hands_its_visitors_to_no_other(edge, staff):
    ann, ben = await staff.join("member"), await staff.join("member")
    await ann.shorten("sale618促销", f"{E}/ann")
    await ben.shorten("sale618", f"{E}/ben")
    assert await outcomes(edge, "/sale618促销", "/sale618好") == ["ann", "ben"]
    assert await ann.status("DELETE", "/links/sale618促销") == 204
    await edge.caught_up()
    assert await outcomes(edge, "/sale618促销", "/SALE618促销/x", "/sale618") == [404, 404, "ben"]


async def test_www_is_its_domain_and_a_removed_domain_finds_nothing(edge, api):
    await api.post("/domains", json={"host": "brand.example"})
    await edge.create("menu", f"{E}/usual")
    await edge.create("menu", f"{E}/brand", domain="brand.example")
    await edge.caught_up()
    assert await outcomes(edge, "/menu", host="www.brand.example") == ["brand"]
    await api.delete("/links/menu?domain=brand.example")
    (await api.delete("/domains/1")).raise_for_status()
    await edge.create("promo")
    await edge.caught_up()
    for host in ("brand.example", "www.brand.example"):
        assert await outcomes(edge, "/menu", "/promo", host=host) == [404, 404]


@pytest.mark.parametrize("host", ["www.sho.rt", "WWW.Sho.rt.", "preview.www.sho.rt"])
async def test_a_link_cannot_lead_to_itself_through_www(api, host):
    answer = await api.post("/links", json={"code": "loop", "url": f"https://{host}/loop"})
    assert (answer.status_code, answer.json()["code"]) == (422, "invalid_url")


async def test_a_target_under_www_is_refused_only_if_it_names_a_link(edge, api):
    www = "https://www.sho.rt"
    await edge.create("a", f"{www}/b")
    await edge.create("c", f"{www}/products/tea")
    assert (await api.post("/links", json={"code": "b", "url": f"{www}/A/x"})).status_code == 422
    assert (await api.patch("/links/c", json={"url": f"{www}/a"})).status_code == 422
    pair = [{"code": "x", "url": f"{www}/y"}, {"code": "y", "url": f"{www}/x"}]
    await api.post("/links/batch", json={"links": pair})
    assert {each["code"] for each in (await api.get("/links")).json()["items"]} == {"a", "c"}


async def test_a_www_host_that_was_a_domain_of_its_own_can_be_a_target(api):
    await api.post("/domains", json={"host": "www.sho.rt"})
    await api.delete("/domains/1")
    link = {"code": "page", "url": "https://www.sho.rt/page"}
    assert (await api.post("/links", json=link)).status_code == 201


@pytest.mark.parametrize("bytes_at_once", [1000, 1])
async def test_raw_utf8_in_a_request_is_read_as_a_browser_would_send_it(edge, bytes_at_once):
    await edge.create("活动", f"{E}/zh")
    await edge.create("abc", f"{E}/abc", forward_query=True)

    def locations():
        requests = "GET /活动 HTTP/1.1\r\nHost: sho.rt\r\n\r\n"
        requests += "GET /abc?q=中 HTTP/1.1\r\nHost: sho.rt\r\nConnection: close\r\n\r\n"
        with socket.create_connection(("127.0.0.1", edge.port), PATIENCE) as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for start in range(0, len(data := requests.encode()), bytes_at_once):
                connection.sendall(data[start : start + bytes_at_once])
            with connection.makefile() as answers:
                return [line.split()[1] for line in answers if line.startswith("Location")]

    assert await asyncio.to_thread(locations) == [f"{E}/zh", f"{E}/abc?q=%E4%B8%AD"]


async def test_a_host_in_raw_utf8_finds_its_domain(api, edge):
    await api.post("/domains", json={"host": "短.cn"})
    await edge.create("a", f"{E}/zh", domain="短.cn")
    with Visitor(edge.port) as visitor:
        visitor.send("GET /a HTTP/1.1\r\nAccept-Language: zh\r\nHost: 短.cn:443\r\n\r\n".encode())
        assert (await asyncio.to_thread(visitor.read)).location == f"{E}/zh"


@pytest.mark.parametrize("cut", [6, 17, 30])
async def test_raw_utf8_in_a_header_before_the_host_is_recorded_as_it_came(edge, cut):
    await edge.create()
    data = "GET /a HTTP/1.1\r\nUser-Agent: 微信\r\nHost: sho.rt\r\n\r\n".encode()
    await Wire(edge.parts.server_state, "192.0.2.1").exchange([data[:cut], data[cut:]])
    assert await edge.recorded() == 1
    assert Batch.decode(edge.batches[0]).user_agents.values == ["微信".encode()]


async def test_a_new_code_purges_the_link_that_answered_its_path(edge, sqlite):
    shop = await edge.create("shop")
    await edge.create("shop/tea")
    assert ChangeFeed(sqlite).latest().outdates == int(shop["id"])


async def test_a_search_for_a_short_url_finds_the_link_that_a_visitor_reaches(edge, api, staff):
    for code in ("shop", "shop/tea", "shop/teapots"):
        await edge.create(code, tags=["print"])

    async def found(text, **filters):
        page = (await api.get("/links", params={"q": text, **filters})).json()
        return [link["code"] for link in page["items"]]

    assert await found("https://www.sho.rt/SHOP/tea。回T退订") == ["shop/tea"]
    assert await found("sho.rt/shop/coffee?x=1", tag="print", sort="-clicks") == ["shop"]
    assert await found("sho.rt/shop", tag="other") == await found("else.example/shop") == []
    stranger = await staff.join("member")
    assert (await stranger("GET", "/links?q=sho.rt/shop")).json()["items"] == []


async def test_overlaps_between_owners_keep_working_and_are_listed(edge, staff, installation):
    ann = await staff.join("member")
    await ann.shorten("shop", f"{E}/ann")
    await ann.shorten("shop/own")
    await edge.create("shop/tea", f"{E}/operator")
    assert await outcomes(edge, "/shop", "/shop/tea") == ["ann", "operator"]
    assert [each.text for each in examine(installation) if "paths" in each.text] == [
        "https://sho.rt/shop/tea (no user) answers paths that would otherwise reach "
        f"https://sho.rt/shop ({ann.user['email']})"
    ]
