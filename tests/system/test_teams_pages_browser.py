"""The pages for teams and their members, in Chromium."""

import uuid

from playwright.sync_api import expect

from tests.support.browser import assert_accessible
from tests.support.staff import PASSWORD
from tests.support.waiting import PATIENCE

expect.set_options(timeout=PATIENCE * 1000)


def confirm(page, label):
    page.get_by_role("button", name=label, exact=True).click()
    page.get_by_role("alertdialog").get_by_role("button", name=label, exact=True).dblclick()


def test_a_team_survives_double_clicks_back_reload_and_a_second_tab(console_page, server):
    page, name = console_page, f"<b>{uuid.uuid4().hex}"
    email = f"{uuid.uuid4().hex}@example.com"
    server.api.post("/users", json={"email": email, "name": "Ana", "password": PASSWORD})
    page.get_by_role("link", name="Teams", exact=True).click()
    page.get_by_role("link", name="Add team").click()
    page.get_by_label("Name", exact=True).fill(name)
    page.get_by_role("button", name="Add team").dblclick()
    expect(page.get_by_role("heading", level=1)).to_have_text(name)
    page.get_by_label("Email").fill(email)
    page.get_by_role("button", name="Add member").dblclick()
    role = page.get_by_label(f"Team role of {email}")
    expect(role).to_have_value("editor")
    role.select_option("manager")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text(f"Saved {email}.")).to_be_visible()
    page.go_back()
    page.reload()
    expect(role).to_have_value("manager")
    assert_accessible(page)

    second = page.context.new_page()
    second.goto(page.url)
    confirm(second, "Remove")
    expect(second.get_by_text("No members yet")).to_be_visible()
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("alert")).to_contain_text("not a member")
    confirm(page, "Delete")
    expect(page.get_by_text("The team is deleted.")).to_be_visible()
    assert server.api.get("/teams", params={"name": name}).json()["items"] == []


def test_an_ending_is_blocked_only_after_its_question(console_page, server):
    page, ending = console_page, f"x{uuid.uuid4().hex}"
    page.goto("/blocks")
    page.get_by_label("Domain or URL").fill(ending)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_contain_text(f"under {ending}?")
    page.reload()
    assert_accessible(page)
    assert ending not in server.api.get("/blocks").text
    page.get_by_role("button", name="Block them all").dblclick()
    expect(page.get_by_role("link", name=ending)).to_have_count(1)
