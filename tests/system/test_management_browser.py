"""The pages for safety, administration and developers, in Chromium."""

import uuid

import pytest
from playwright.sync_api import expect

from tests.support.browser import assert_accessible, signed_in_page
from tests.support.staff import PASSWORD
from tests.support.waiting import PATIENCE, eventually

MARKUP = '"><img src=x onerror=alert(1)><b>' + "long" * 20

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture
def name():
    return f"n{uuid.uuid4().hex[:8]}"


def confirm(page, label, within=None):
    (within or page).get_by_role("button", name=label, exact=True).click()
    page.get_by_role("alertdialog").get_by_role("button", name=label, exact=True).click()


def check(page):
    assert_accessible(page)
    assert page.locator("main img, main b").count() == 0


def test_a_moderator_blocks_a_reported_target_and_lifts_the_block(browser, server, name):
    rule = {"when": {"os": ["ios"]}, "url": f"https://{name}.example/a"}
    link = server.create(rules=[rule])
    report = f"link={link['short_url']}&reason=phishing&details={MARKUP}".encode()
    server.visit("/report", "POST", report)
    with signed_in_page(browser, server, "moderator") as page:
        page.get_by_role("link", name="Abuse reports").click()
        card = page.get_by_role("form", name=link["short_url"])
        expect(card).to_contain_text(MARKUP)
        check(page)
        card.get_by_label(rule["url"]).check()
        page.keyboard.press("Enter")
        confirm(page, "Block domain", card)
        expect(card).to_have_count(0)
        eventually(lambda: server.visit("/" + link["code"]).status == 403)

        page.get_by_role("link", name="Blocklist").click()
        page.get_by_role("link", name=f"{name}.example", exact=True).click()
        page.get_by_label("Remark").fill(MARKUP)
        check(page)
        page.get_by_label("Domain or URL").press("Enter")
        expect(page.get_by_role("row").filter(has_text=name)).to_contain_text(MARKUP)
        check(page)

        page.get_by_role("link", name=f"{name}.example", exact=True).click()
        page.get_by_role("button", name="Remove", exact=True).click()
        page.keyboard.press("Escape")
        expect(page.get_by_role("alertdialog")).to_be_hidden()
        confirm(page, "Remove")
        eventually(lambda: server.visit("/" + link["code"]).status == 302)


def test_an_administrator_makes_a_role_a_user_and_a_key_for_them(console_page, server, name):
    page = console_page
    page.context.grant_permissions(["clipboard-read"])
    page.goto("/roles/-/new")
    page.get_by_label("Name", exact=True).fill(name)
    page.get_by_label("See one's own links").check()
    check(page)
    page.get_by_role("button", name="Add role").click()
    expect(page.get_by_role("heading", name=name)).to_be_visible()
    check(page)

    page.goto("/users/new")
    for label, text in {"Name": MARKUP, "Email": name, "Password": PASSWORD}.items():
        page.get_by_label(label, exact=True).fill(text)
    page.get_by_label(name).check()
    page.keyboard.press("Enter")
    expect(page.get_by_label("Email")).to_be_focused()
    expect(page.get_by_label("Name", exact=True)).to_have_value(MARKUP)
    check(page)
    page.get_by_label("Email").fill(f"{name}@example.com")
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")
    page.get_by_role("row").filter(has_text=f"{name}@").get_by_role("link").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    check(page)

    page.get_by_role("link", name="New key").click()
    page.get_by_label("Name", exact=True).fill(MARKUP)
    expect(page.get_by_label("links:read_all")).to_be_hidden()
    page.get_by_label("May do").select_option("some")
    page.get_by_label("See one's own links").check()
    check(page)
    page.get_by_role("button", name="Make key").click()
    page.locator(".secret button").click()
    expect(page.locator(".secret button")).to_have_text("Copied")
    key = {"Authorization": "Bearer " + page.evaluate("navigator.clipboard.readText()")}
    assert server.api.get("/links", headers=key).json()["items"] == []
    check(page)

    page.goto("/keys?everyone=true")
    check(page)
    confirm(page, "Revoke", page.get_by_role("row").filter(has_text=name))
    eventually(lambda: server.api.get("/links", headers=key).status_code == 401)


def test_the_other_pages_fit_a_phone_in_chinese(browser, server, name):
    user = {"email": f"{name}@example.com", "name": MARKUP, "password": PASSWORD}
    server.api.post("/users", json=user).raise_for_status()
    code = server.create(code=name[:64].ljust(64, "x"))["code"]
    server.api.patch(f"/links/{code}", json={"title": MARKUP}).raise_for_status()
    server.api.put(f"/hot/{code}").raise_for_status()
    phone = {"locale": "zh-CN", "viewport": {"width": 360, "height": 740}}
    with signed_in_page(browser, server, **phone) as page:
        for path in (
            "hot",
            "users",
            "domains",
            "domains/0",
            "reference",
            "reference/keys",
            "audit",
        ):
            assert page.goto(f"/{path}").ok
            check(page)
        expect(page.get_by_role("main")).to_contain_text(MARKUP)
