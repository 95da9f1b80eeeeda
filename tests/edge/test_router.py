"""Which link, on which domain, a request asks for."""

import asyncio
from urllib.parse import quote

import pytest

from hopline.domains.models import Domain
from tests.support.edge import TARGET, open_edge
from tests.support.links import put_domain
from tests.support.waiting import soon

pytestmark = pytest.mark.anyio

E = "https://example.com"


@pytest.fixture
async def two_domains(api, edge):
    await api.post("/domains", json={"host": "go.example"})
    await edge.create("a", f"{E}/usual")
    await edge.create("a", f"{E}/go", domain="go.example")
    await edge.caught_up()


async def test_the_host_picks_the_domain_and_an_unknown_one_the_default(edge, two_domains):
    hosts = ["go.example", "GO.Example.:8443", "sho.rt", "other.example", "[::1]:80", "", "\xff"]
    for _ in "12":
        locations = [(await edge.visit(host=host)).location for host in hosts]
        assert locations == [f"{E}/go"] * 2 + [f"{E}/usual"] * 5
    assert (await edge.visit("http://go.example/a", host="sho.rt")).location == f"{E}/go"


async def test_a_host_that_was_unknown_gets_its_own_links_once_it_is_added(edge, api):
    await edge.create("a", f"{E}/usual")
    assert (await edge.visit(host="go.example")).location == f"{E}/usual"
    await api.post("/domains", json={"host": "go.example"})
    await edge.caught_up()
    assert (await edge.visit(host="go.example")).status == 404


async def test_a_look_up_that_began_before_its_domain_was_known_starts_again(
    edge, api, sqlite, monkeypatch
):
    held = []
    with monkeypatch.context() as patch:
        patch.setattr(edge.parts.links, "fetch", lambda *arguments: held.append(arguments))
        visit = asyncio.create_task(edge.visit(host="go.example"))
        await soon(lambda: held)
    put_domain(sqlite, Domain(1, "go.example"))
    await api.get("/domains/1")
    await edge.create(domain="go.example")
    await edge.caught_up()
    edge.parts.links.fetch(*held[0])
    assert (await visit).location == TARGET


@pytest.mark.parametrize("settings", [{"scan_burst": 1}])
async def test_a_look_up_that_starts_again_and_finds_a_link_is_not_taken_for_a_scan(
    edge, api, monkeypatch
):
    held, visitor = [], {"x_forwarded_for": "203.0.113.9"}
    await edge.create()
    with monkeypatch.context() as patch:
        patch.setattr(edge.parts.links, "fetch", lambda *arguments: held.append(arguments))
        visit = asyncio.create_task(edge.visit(**visitor))
        await soon(lambda: held)
    await api.post("/domains", json={"host": "go.example"})
    await edge.caught_up()
    edge.parts.links.fetch(*held[0])
    assert (await visit).location == TARGET
    assert [(await edge.visit("/unknown", **visitor)).status for _ in "12"] == [404, 429]


async def test_each_domain_has_its_own_answers_for_its_root_and_for_unknown_codes(
    edge, two_domains
):
    await edge.create("later", domain="go.example", starts_at="2040-01-01T00:00:00Z")
    await edge.create("ended", domain="go.example", enabled=False)
    await edge.edit("/domains/0", root_url=f"{E}/home")
    await edge.edit("/domains/1", not_found_url=f"{E}/lost")

    async def answers(host):
        paths = ["/", "/?x", "/unknown", "/%3F", "/later", "/ended"]
        found = [await edge.visit(path, host=host) for path in paths]
        assert {answer.headers["cache-control"] for answer in found} == {"private, no-store"}
        return [answer.location or answer.status for answer in found]

    assert await answers("sho.rt") == [f"{E}/home"] * 2 + [404] * 4
    assert await answers("go.example") == [f"{E}/lost"] * 5 + [410]
    assert await edge.recorded() == 0


async def test_a_preview_has_three_forms_on_every_domain_and_is_no_click(edge, two_domains):
    for host, target in [("sho.rt", "usual"), ("go.example", "go"), ("other.example", "usual")]:
        for path in ("/a+", "/a%2B", quote("/a+。回T"), "/preview/a", "/preview/a/"):
            page = await edge.visit(path, host=host)
            assert (page.status, page.location) == (200, None)
            assert all(text in page.text for text in (f"{E}/{target}<", 'href="/a"'))
        for _ in "12":
            assert f"{E}/{target}<" in (await edge.visit(host=f"preview.{host}")).text
    assert 'href="https://go.example/a"' in (await edge.visit(host="preview.go.example")).text
    assert [(await edge.visit(path)).status for path in ("/b+", "/preview/", "/+")] == [404] * 3
    assert await edge.recorded() == 0


@pytest.mark.parametrize("settings", [{"base_url": "https://sho.rt/s/"}])
async def test_everything_lives_under_the_base_path_on_every_domain(edge, two_domains):
    await edge.create("locked", domain="go.example", password="a")
    await edge.edit("/domains/1", root_url=f"{E}/home")
    expected = {"/s/a": 302, "/a": 404, "/s/a+": 200, "/s/preview/a": 200, "/preview/a": 404}
    expected |= {"/": 302, "/s": 302, "/s/": 302, "/robots.txt": 200, "/s/robots.txt": 200}
    assert {p: (await edge.visit(p, host="go.example")).status for p in expected} == expected
    assert 'action="/s/locked"' in (await edge.visit("/s/locked", host="go.example")).text


async def test_codes_in_any_script_and_case_reach_their_own_links(edge):
    codes = ["活动", "🎉", "🎈", "menu", "MENU", "café", "caf"]
    for number, code in enumerate(codes):
        await edge.create(code, f"{E}/{number}")
    visits = [await edge.visit(f"/{quote(code)}") for code in [*codes, "cafe\u0301"]]
    assert [visit.location for visit in visits] == [f"{E}/{n}" for n in (*range(7), 5)]


async def test_robots_may_follow_links_but_not_read_previews(edge):
    answer = await edge.visit("/robots.txt")
    assert answer.headers["content-type"] == "text/plain; charset=utf-8"
    paths = ["/preview/", "/*/preview/", "/*+$", "/report?", "/*/report?"]
    assert answer.text.splitlines() == ["User-agent: *", *(f"Disallow: {path}" for path in paths)]


@pytest.mark.parametrize("settings", [{"code_alphabet": "base36"}])
async def test_under_base36_case_counts_nowhere(edge, api):
    generated = (await edge.create(None))["code"]
    assert (await edge.create("MenÜ"))["code"] == "menü"
    paths = [generated.upper(), f"{generated.upper()}回T退订", "menü", "MENÜ."]
    assert [(await edge.visit(f"/{quote(path)}")).location for path in paths] == [TARGET] * 4
    assert (await api.get("/links/MENÜ")).status_code == 200
    assert (await api.post("/links", json={"url": E, "code": "MENÜ"})).status_code == 409


async def test_text_stuck_to_a_generated_code_is_dropped_whatever_length_is_set_now(
    edge, api, installation, clock
):
    usual = (await edge.create(None))["code"]
    unlisted = (await edge.create(None, code_length=20))["code"]
    for code in ("sale", "campaign", "campaign9", "campaign活动"):
        await edge.create(code, f"{E}/{code}")
    async with open_edge(installation.model_copy(update={"code_length": 8}), api, clock) as later:
        paths = [f"/{code}回T退订" for code in (usual, unlisted, "campaign", "sale", "campaign9")]
        assert [(await later.visit(quote(path))).status for path in paths] == [302] * 3 + [404] * 2
        assert (await later.visit(quote("/campaign活动"))).location == quote(
            f"{E}/campaign活动", ":/"
        )
