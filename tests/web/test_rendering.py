"""What all pages share: languages, zones, files, messages and errors."""

import dataclasses
import re

import httpx
import pytest

from hopline.admin.console import create_console
from hopline.core.errors import UnavailableError
from tests.support.console import Console, text_of

pytestmark = pytest.mark.anyio


def language_of(response):
    return re.search('<html lang="([^"]+)"', response.text)[1]


async def test_the_switch_beats_the_browsers_language(admin):
    guest = Console(admin)
    expected = {"": "en", "fr, zh-TW;q=0.8, en;q=0.5": "zh-CN", "zh;q=0, de": "en"}
    for header, language in expected.items():
        page = await guest.get("/sign-in", headers={"Accept-Language": header})
        assert language_of(page) == language
    guest.headers["Accept-Language"] = "en"
    page = await guest.follow(await guest.submit("/preferences", language="zh-CN", next="/sign-in"))
    assert (language_of(page), "登录" in text_of(page)) == ("zh-CN", True)


async def test_only_a_known_theme_is_kept(console):
    for theme in ("dark", '"><b>'):
        page = await console.follow(await console.submit("/preferences", theme=theme, next="//a"))
        assert (page.url.path, 'data-theme="dark"' in page.text) == ("/", True)


async def test_times_are_in_the_cookies_zone_or_else_in_utc(api, console):
    await api.post("/links", json={"url": "example.com", "code": "a"})
    expected = dict.fromkeys(["", "Asia", "../../etc/passwd", "x" * 999], "Jan 15, 2027 8:00 AM")
    for zone, time in (expected | {"Asia/Shanghai": "Jan 15, 2027 4:00 PM"}).items():
        console.cookies["hopline_zone"] = zone
        assert f"Created {time}" in text_of(await console.get("/links/a"))
    assert "创建于 2027年1月15日 16:00" in text_of(await console.get("/links/a?lang=zh-CN"))


async def test_files_are_kept_for_good_and_pages_not_at_all(console):
    page = await console.get("/")
    policy = page.headers["content-security-policy"]
    assert (page.headers["cache-control"], "unsafe" in policy) == ("private, no-store", False)
    paths = re.findall('(?:src|href)="(/static/[^"]+)"', page.text)
    files = [(await console.get(path)).raise_for_status() for path in paths]
    assert {file.headers["cache-control"] for file in files} == {
        "private, max-age=31536000, immutable"
    }
    assert (await console.get("/static/older/base.css")).headers[
        "cache-control"
    ] == "private, no-store"
    assert (await console.get("/static/older/..%2Fapp.py")).status_code == 404


@pytest.mark.parametrize("settings", [{"anonymous": True}])
async def test_the_public_form_needs_nothing_outside_its_path_and_sets_no_cookie(admin):
    guest = Console(admin)
    pages = [await guest.post("/public/", data={"url": url}) for url in ("example.com", "no url")]
    pages += [await guest.get("/public/"), await guest.post("/public/", content=b"a" * 200_000)]
    assert [page.status_code for page in pages] == [200, 422, 200, 413]
    for page in pages:
        for address in re.findall('(?:src|href|action)="(?!data:)([^"]+)"', page.text):
            url = page.url.join(address)
            assert (url.path[:8], (await guest.get(url)).status_code) == ("/public/", 200)
    assert not guest.cookies


async def test_a_message_is_shown_once(api, console):
    await api.post("/links", json={"url": "example.com", "code": "活动"})
    assert "Deleted 活动." in text_of(
        await console.follow(await console.submit("/links/活动/delete"))
    )
    assert "Deleted" not in text_of(await console.get("/links"))


async def test_errors_are_pages_with_the_menu(console_of, staff):
    console = await console_of(await staff.join_with("keys:read"))
    for method, path, status, text in [
        ("GET", "/nothing", 404, "Nothing is at this address."),
        ("GET", "/links", 403, "This needs the permission links:read."),
        ("GET", "/links?lang=zh-CN", 403, "links:read 权限"),
        ("GET", "/links/a/qr?scale=x", 422, "cannot use this address"),
        ("PUT", "/links", 405, "cannot use this address"),
    ]:
        page = await console.request(method, path)
        assert (page.status_code, text in text_of(page)) == (status, True), path
        assert 'href="/account"' in page.text


@pytest.mark.parametrize(("error", "status"), [(UnavailableError("Away."), 503), (KeyError(), 500)])
async def test_an_outage_or_a_bug_is_a_page_too(admin, monkeypatch, error, status):
    async def fail(token):
        raise error

    monkeypatch.setattr(admin.app.state.services.sessions, "identify", fail)
    transport = httpx.ASGITransport(admin.app, raise_app_exceptions=False)
    page = await httpx.AsyncClient(transport=transport).get("http://admin/links")
    assert (page.status_code, "retry-after" in page.headers) == (status, status == 503)
    assert "Go to the start page" in text_of(page)


@pytest.mark.parametrize("is_demo", [False, True])
async def test_a_demo_says_so(admin, is_demo):
    services = dataclasses.replace(admin.app.state.services, is_demo=is_demo)
    transport = httpx.ASGITransport(create_console(services, dict, 1, is_public=False))
    page = await httpx.AsyncClient(transport=transport).get("http://admin/sign-in")
    assert ("Demo: made-up links and clicks" in text_of(page)) == is_demo
