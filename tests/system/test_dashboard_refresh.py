"""The dashboard's refreshing, and a shared report, in a real browser."""

import re
import uuid

from playwright.sync_api import expect

from tests.support.browser import assert_accessible, signed_in_page, watched_page
from tests.support.waiting import PATIENCE, eventually

SOON = {"timeout": PATIENCE * 1000}
HIDE = "hidden => Object.defineProperty(document, 'hidden', {value: hidden, configurable: true})"
SHOW_AGAIN = "document.dispatchEvent(new Event('visibilitychange'))"


def visit(server, code, *hosts):
    before = server.stats(code)["clicks"]
    for host in hosts:
        server.visit(f"/{code}", referer=f"https://{host}.example/")
    eventually(lambda: server.stats(code)["clicks"] == before + len(hosts))


def let_time_pass(page):
    """Move the browser's clock past the longest pause between two updates."""
    page.clock.fast_forward("10:00")


def test_a_refresh_keeps_focus_scrolling_tabs_and_open_menus(browser, server):
    code = server.create()["code"]
    with signed_in_page(browser, server, viewport={"width": 800, "height": 500}) as page:
        page.clock.install()
        page.goto(f"/analytics?code={code}")
        visit(server, code, "first", "first", "second")
        let_time_pass(page)
        expect(page.locator("#clicks")).to_have_text("3", **SOON)
        expect(page.get_by_role("link", name="Download clicks")).to_be_visible()
        page.get_by_text("Show as a table").click()
        page.get_by_label("Devices").first.check()
        page.get_by_text("Dates and time zone").click()
        page.get_by_label("First day").fill("2026-01-02")
        page.get_by_role("link", name="second.example").focus()
        scrolled = page.evaluate("scrollY")
        visit(server, code, "second", "second")
        let_time_pass(page)
        expect(page.locator("#clicks")).to_have_text("5", **SOON)
        expect(page.locator("#by-referrer li a").first).to_be_focused()
        assert "second.example" in page.locator(":focus").inner_text()
        assert page.evaluate("scrollY") == scrolled > 0
        assert page.locator("details[open]").count() == 2
        assert page.get_by_label("First day").input_value() == "2026-01-02"
        page.keyboard.press("Enter")
        expect(page.locator("#clicks")).to_have_text("3", **SOON)
        expect(page.locator("#by-device")).to_be_visible()
        page.go_back()
        expect(page.locator("#clicks")).to_have_text("5", **SOON)


def test_a_hidden_tab_rests_and_an_ended_sign_in_is_explained(browser, server):
    code = server.create()["code"]
    visit(server, code, "first")
    with signed_in_page(browser, server) as page:
        page.clock.install()
        page.goto(f"/analytics?code={code}")
        page.evaluate(HIDE, True)
        page.evaluate(
            "window.asked = 0; const f = fetch; window.fetch = (...a) => (asked++, f(...a)); 0"
        )
        let_time_pass(page)
        assert page.evaluate("asked") == 0
        cookies = page.context.cookies()
        page.context.clear_cookies(name="hopline_session")
        page.evaluate(HIDE, False)
        page.evaluate(SHOW_AGAIN)
        expect(page.get_by_text("Your sign-in has ended")).to_be_visible(**SOON)
        page.clock.fast_forward("01:00")
        assert page.evaluate("asked") == 1
        page.context.add_cookies(cookies)
        page.evaluate(SHOW_AGAIN)
        expect(page.get_by_text("Your sign-in has ended")).to_be_hidden(**SOON)
        page.context.clear_cookies(name="hopline_session")
        page.get_by_role("link", name="Download clicks").click()
        page.wait_for_url("**/sign-in?next=%2Fanalytics%3F*")


def test_a_slow_report_is_asked_for_less_often_than_the_live_count(browser, server):
    code, held = server.create()["code"], []

    def hold(route):
        held.append(route)

    with signed_in_page(browser, server) as page:
        page.clock.install()
        page.goto(f"/analytics?code={code}")
        page.route(re.compile(r"/analytics\?"), hold)
        visit(server, code, "first")
        let_time_pass(page)
        eventually(lambda: page.title() and held)  # Playwright delivers routes during a call
        page.clock.fast_forward("01:30")
        held.pop().continue_()
        expect(page.locator("#clicks")).to_have_text("1", **SOON)
        visit(server, code, "second")
        let_time_pass(page)
        expect(page.locator("#live")).to_have_text("2", **SOON)
        assert (held, page.inner_text("#clicks")) == ([], "1")


def test_a_report_is_shared_once_read_by_a_stranger_and_revoked(browser, server):
    tag = uuid.uuid4().hex
    visit(server, server.create(tags=[tag])["code"], "first")
    phone = {"viewport": {"width": 375, "height": 700}, "locale": "zh-CN"}
    with (
        signed_in_page(browser, server, "moderator") as page,
        watched_page(browser, server.admin_url, timezone_id="Asia/Shanghai", **phone) as reader,
    ):
        page.goto(f"/analytics?tag={tag}")
        page.get_by_role("link", name="Share", exact=True).click()
        page.get_by_role("button", name="Make the address").dblclick()
        address = "/shared" + page.inner_text("#secret").partition("/shared")[2]
        page.reload()
        reader.goto(address, wait_until="commit")
        expect(reader.locator(".page-head")).to_contain_text("Asia/Shanghai", **SOON)
        reader.get_by_role("link", name="7 天").click()
        reader.wait_for_url("**range=7d")
        assert reader.evaluate("document.referrer") == ""
        expect(reader.locator("#clicks")).to_have_text("1")
        assert_accessible(reader)
        page.goto("/shares")
        row = page.get_by_role("row", name=tag)
        assert row.count() == 1
        assert_accessible(page)
        row.get_by_role("button", name="Revoke").click()
        page.get_by_role("alertdialog").get_by_role("button", name="Revoke").dblclick()
        expect(page.get_by_text("The shared report is revoked.")).to_be_visible(**SOON)
        assert reader.go_back().status == 404
