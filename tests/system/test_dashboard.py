"""The dashboard and the demo, in a real browser."""

import os
import signal
import subprocess
import uuid

from playwright.sync_api import expect

from tests.support.browser import assert_accessible, signed_in_page, watched_page
from tests.support.processes import HOPLINE, environment
from tests.support.waiting import PATIENCE, eventually

MARKUP = "<img src=x onerror=alert(1)>\"'&amp;"
# All the markup that a host can hold.
ODD_HOST = "\"onfocus=alert(1)'&amp;.example"
SOON = {"timeout": PATIENCE * 1000}


def test_a_row_filters_the_rest_and_the_live_count_follows_visits(browser, server):
    tag = uuid.uuid4().hex
    code = server.create(title=MARKUP, tags=[tag, MARKUP])["code"]
    for referrer in (f"https://{ODD_HOST}/", "https://t.co/", "https://t.co/"):
        server.visit(f"/{code}", referer=referrer)
    eventually(lambda: server.stats(code)["clicks"] == 3)
    with signed_in_page(browser, server, timezone_id="Asia/Shanghai") as page:
        page.get_by_role("link", name="Analytics").click()
        page.get_by_text("Dates and more").click()
        page.get_by_label("Tag", exact=True).fill(tag)
        assert_accessible(page)
        page.keyboard.press("Enter")
        expect(page.locator(".chips")).to_contain_text(tag, **SOON)
        assert "Asia/Shanghai" in page.inner_text("main")
        assert MARKUP in page.inner_text("#by-link")
        page.get_by_role("link", name=ODD_HOST).click()
        expect(page.locator("#clicks")).to_have_text("1", **SOON)
        assert page.locator("main img, [onfocus]").count() == 0
        page.reload()
        page.get_by_role("link", name=f"Remove the filter {ODD_HOST}").click()
        expect(page.locator("#live")).to_have_text("3", **SOON)
        server.visit(f"/{code}")
        expect(page.locator("#live")).to_have_text("4", **SOON)
        with page.expect_download() as download:
            page.get_by_role("link", name="Download clicks").click()
        assert download.value.path().read_text().count(f",{code},") == 4


def test_the_demo_is_marked_and_full_and_leaves_nothing_behind(browser, tmp_path):
    command = [*HOPLINE, "demo", "--port", "0", "--admin-port", "0"]
    variables = environment(data=tmp_path / "real") | {"TMPDIR": os.fspath(tmp_path)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=variables, text=True, **pipes) as demo:
        try:
            _, url, email, password = (demo.stdout.readline().split()[-1] for _ in range(4))
            phone = {"viewport": {"width": 375, "height": 700}, "locale": "zh-CN"}
            with watched_page(browser, url, **phone) as page:
                page.goto("/analytics")
                page.fill("[name=email]", email)
                page.fill("[name=password]", password)
                page.keyboard.press("Enter")
                look_around(page)
        finally:
            demo.send_signal(signal.SIGINT)
        assert "retention waits" not in demo.communicate()[1]
    assert (demo.returncode, list(tmp_path.iterdir())) == (0, [])


def look_around(page):
    page.locator(".plot").focus()
    assert page.locator(".banner").is_visible()
    assert page.locator(".breakdowns section:has(.bars):visible").count() == 4
    assert page.locator(".breakdowns section:not(:has(.bars))").count() == 0
    assert_accessible(page)
    page.keyboard.press("Home")
    page.keyboard.press("ArrowRight")
    day, clicks, orders = page.locator(".chart tbody tr").nth(1).locator("td").all_text_contents()
    assert page.text_content("#announcer") == f"{day} {clicks} 转化数 {orders}"
    page.keyboard.press("Enter")
    expect(page.locator("#clicks")).to_have_text(clicks, **SOON)
    page.goto("/analytics?code=pricing")
    assert page.locator("#by-arm li").count() == 2
