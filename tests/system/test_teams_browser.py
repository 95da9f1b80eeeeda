"""Teams and the trash in Chromium, with Back, a double click and a second tab."""

import uuid

import pytest
from playwright.sync_api import expect

from tests.support.browser import assert_accessible, signed_in_page
from tests.support.processes import Server
from tests.support.waiting import PATIENCE

expect.set_options(timeout=PATIENCE * 1000)

PHONE = {"width": 360, "height": 740}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A server of its own, so that the other tests' console stays without teams."""
    with Server(tmp_path_factory.mktemp("teams"), create_rate=0) as server:
        for number in range(10):
            add_team(server, f"Branch {number}")
        yield server


def add_team(server, name):
    return server.api.post("/teams", json={"name": name}).raise_for_status().json()


@pytest.fixture
def team(server):
    return add_team(server, f"Sales {uuid.uuid4().hex[:6]}")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def confirm(page, name):
    button(page, name).first.click()
    assert_accessible(page)
    button(page.get_by_role("alertdialog"), name).dblclick()


def test_on_a_phone_a_found_team_gets_the_new_link_and_back_leaves_it(browser, server, team):
    with signed_in_page(browser, server, viewport=PHONE) as page:
        page.get_by_role("button", name="Switch team:").click()
        assert_accessible(page)
        page.get_by_role("searchbox", name="Find a team").fill(team["name"])
        page.keyboard.press("Enter")
        page.get_by_role("main").get_by_role("link", name=team["name"]).click()
        expect(page.get_by_role("main")).to_contain_text(f"go to the team {team['name']}")
        page.get_by_label("Long URL").fill("https://example.com/sale")
        button(page, "Shorten").dblclick()
        expect(page.get_by_text("Your short link is ready")).to_be_visible()
        page.reload()
        assert len(server.api.get("/links", params={"team": team["id"]}).json()["items"]) == 1
        button(page, "Menu").click()
        page.get_by_role("link", name="Links", exact=True).click()
        expect(page.locator(".link-rows li")).to_have_count(1)
        assert_accessible(page)
        page.get_by_role("button", name="Switch team:").click()
        page.get_by_role("link", name="Personal links").click()
        expect(page.get_by_text("No links yet")).to_be_visible()
        page.go_back()
        expect(page.get_by_role("button", name="Switch team:")).to_contain_text(team["name"])


@pytest.mark.parametrize("has_scripts", [True, False])
def test_selected_links_move_to_a_team(browser, server, team, has_scripts):
    tag = uuid.uuid4().hex
    link = server.create(tags=[tag])
    with signed_in_page(browser, server, java_script_enabled=has_scripts) as page:
        page.goto(f"/links?tag={tag}")
        page.locator("[name=id]").check()
        button(page, "Move to team").click()
        page.get_by_role("alertdialog").get_by_label("Team").select_option(team["id"])
        button(page.get_by_role("alertdialog"), "Move to team").click()
        expect(page.get_by_role("status")).to_have_text(f"Moved 1 link to {team['name']}.")
    assert server.api.get(f"/links/{link['code']}").json()["team"] == team["id"]


def test_undo_works_after_a_second_tab_has_restored_the_link(console_page, server, team):
    page, link = console_page, server.create(team=team["id"])
    page.goto(f"/links/{link['code']}?team={team['id']}")
    confirm(page, "Delete")
    expect(button(page, "Undo")).to_be_visible()
    assert_accessible(page)
    second = page.context.new_page()
    second.goto(f"/links?team={team['id']}&deleted=true")
    assert_accessible(second)
    for tab, name in [(second, "Restore"), (page, "Undo")]:
        button(tab, name).dblclick()
        expect(tab.get_by_role("status")).to_have_text(f"Restored {link['code']}.")
    page.go_back()
    page.reload()
    expect(page.locator(".link-rows li")).to_have_count(1)
    assert server.api.get(f"/links/{link['code']}").json()["id"] == link["id"]


def test_undo_and_erase_spare_a_link_that_has_taken_the_code(console_page, server, team):
    page, code = console_page, f"c{uuid.uuid4().hex[:8]}"
    old = server.create(code=code, team=team["id"])
    page.goto(f"/links?team={team['id']}")
    page.locator("[name=id]").check()
    confirm(page, "Delete")
    expect(button(page, "Undo")).to_be_visible()
    new = server.create(code=code, team=team["id"])
    button(page, "Undo").click()
    expect(page.get_by_role("alert")).to_contain_text("The link stays in the trash.")
    page.get_by_role("link", name="Trash").click()
    confirm(page, "Erase")
    expect(page.get_by_role("status")).to_have_text(f"Erased {code} (id {old['id']}).")
    expect(page.get_by_text("The trash is empty")).to_be_visible()
    assert server.api.get(f"/links/{code}").json()["id"] == new["id"]


def test_on_a_phone_back_after_a_delete_offers_the_restore(browser, server):
    code = server.create()["code"]
    with signed_in_page(browser, server, viewport=PHONE) as page:
        page.goto(f"/links/{code}")
        confirm(page, "Delete")
        expect(button(page, "Undo")).to_be_visible()
        page.go_back()
        expect(page.get_by_role("heading", name="This link is in the trash")).to_be_visible()
        assert_accessible(page)
        about, time_left = (page.locator(each).bounding_box() for each in (".about", ".time-left"))
        assert time_left["y"] >= about["y"] + about["height"]
        button(page, "Restore").dblclick()
        expect(page.get_by_role("status")).to_have_text(f"Restored {code}.")
