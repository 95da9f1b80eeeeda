"""Back, reload, a double click and a second tab, in Chromium."""

import uuid

import pytest
from playwright.sync_api import expect

from tests.support.browser import assert_accessible, signed_in_page
from tests.support.staff import PASSWORD
from tests.support.waiting import PATIENCE

E = "https://example.com"

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture
def name():
    return f"n{uuid.uuid4().hex[:8]}"


def stored(server, link):
    return server.api.get(f"/links/{link['code']}")


def save(page, label="Save"):
    page.get_by_role("button", name=label, exact=True).click()
    expect(page.get_by_role("status")).to_contain_text("Saved")


def press_twice(page, label):
    """Send the form twice, the second time after the server has answered the first."""
    button = page.get_by_role("button", name=label, exact=True)
    fields = button.evaluate("button => [...new FormData(button.form)]")
    assert page.request.post(page.url, form=dict(fields)).ok
    button.click()


def test_words_beside_a_target_are_refused_and_stay_in_the_field(console_page, server):
    link, field = server.create(), console_page.get_by_label("Target", exact=True)
    console_page.goto(f"/links/{link['code']}")
    field.fill(f"{E}/a and some words")
    field.press("Enter")
    expect(console_page.get_by_role("alert")).to_contain_text("Target has a space")
    expect(field).to_have_value(f"{E}/a and some words")
    assert stored(server, link).json() == link


def test_after_back_each_rule_keeps_its_own_target(console_page, server):
    page = console_page
    rules = [{"when": {"os": [os]}, "url": f"{E}/{os}"} for os in ("ios", "android")]
    link = server.create(rules=rules)
    page.goto(f"/links/{link['code']}")
    page.get_by_role("button", name="Move rule 2 up").click()
    expect(page.get_by_label("Target of rule 1")).to_have_value(f"{E}/android")
    page.goto("/account")
    page.go_back()
    save(page, "Save changes")
    assert stored(server, link).json()["rules"] in (rules, rules[::-1])


@pytest.mark.parametrize("has_scripts", [True, False])
def test_after_back_delete_takes_only_ticked_links_and_names_them(
    browser, server, name, has_scripts
):
    older, ticked = server.create(tags=[name]), server.create(tags=[name])
    with signed_in_page(browser, server, java_script_enabled=has_scripts) as page:
        page.goto(f"/links?tag={name}")
        box = page.locator(f"[name=id][value='{ticked['id']}']")
        box.check()
        page.get_by_role("link", name=ticked["code"]).click()
        expect(page.get_by_role("heading", level=1)).to_contain_text(ticked["code"])
        newer = server.create(tags=[name])
        page.go_back()
        box.check()
        page.get_by_role("button", name="Delete").click()
        question = page.get_by_role("alertdialog")
        expect(question.get_by_role("listitem")).to_have_text([ticked["short_url"].split("//")[1]])
        if has_scripts:
            assert_accessible(page)
        question.get_by_role("button", name="Delete").click()
        expect(page.get_by_role("status")).to_have_text("Deleted 1 link.")
        assert page.url.endswith(f"/links?tag={name}")
    assert [stored(server, link).status_code for link in (older, ticked, newer)] == [200, 404, 200]


def test_the_form_offers_a_target_only_while_visitors_go_there(console_page, server):
    page, target = console_page, console_page.get_by_label("Target", exact=True)
    link = server.create(split=[{"url": f"{E}/arm", "weight": 1}])
    page.goto(f"/links/{link['code']}")
    expect(page.locator("#destination")).to_contain_text(f"100%{E}/arm")
    expect(page.locator("[name=url]")).to_be_hidden()
    page.get_by_role("button", name="Remove target 1").click()
    expect(target).to_have_value(link["url"])
    target.fill(f"{E}/new")
    save(page, "Save changes")
    saved = stored(server, link).json()
    assert (saved["url"], saved["split"]) == (f"{E}/new", [])


@pytest.mark.parametrize(
    ("kind", "fields", "edits"),
    [
        ("domains", {"host": "{}.example"}, {"root_url": f"{E}/a", "not_found_url": f"{E}/b"}),
        (
            "blocks",
            {"kind": "domain", "value": "{}.example", "remark": "two\nlines"},
            {"remark": "new", "value": "new.{}.example"},
        ),
        (
            "users",
            {"email": "{}@example.com", "name": "Old", "password": PASSWORD},
            {"name": "New", "email": "new.{}@example.com"},
        ),
    ],
)
def test_edits_of_different_fields_in_two_tabs_both_stay(
    console_page, server, name, kind, fields, edits
):
    fields, edits = ({k: v.format(name) for k, v in each.items()} for each in (fields, edits))
    path = f"/{kind}/{server.api.post(f'/{kind}', json=fields).json()['id']}"
    tabs = [console_page, console_page.context.new_page()]
    for tab in tabs:
        tab.goto(path)
    for tab, (field, text) in zip(tabs, edits.items(), strict=True):
        tab.locator(f"[name={field}]").fill(text)
        save(tab)
    saved = server.api.get(path).json()
    server.api.delete(path).raise_for_status()
    assert {field: saved[field] for field in edits} == edits


@pytest.mark.parametrize("has_scripts", [True, False])
def test_a_second_press_or_a_reload_makes_no_second_key_or_user(browser, server, name, has_scripts):
    with signed_in_page(browser, server, java_script_enabled=has_scripts) as page:
        page.goto("/keys/new")
        page.get_by_label("Name", exact=True).fill(name)
        page.get_by_role("button", name="Make key").dblclick()
        expect(page.locator("#secret")).to_contain_text("hl_")
        page.reload()
        keys = server.api.get("/keys?limit=1000").json()["items"]
        assert [key["name"] for key in keys].count(name) == 1

        page.goto("/users/new")
        for label, text in {
            "Name": name,
            "Email": f"{name}@example.com",
            "Password": PASSWORD,
        }.items():
            page.get_by_label(label, exact=True).fill(text)
        press_twice(page, "Add user")
        expect(page.get_by_role("row").filter(has_text=f"{name}@")).to_have_count(1)
        expect(page.get_by_role("alert")).to_have_count(0)


def test_a_double_click_sends_a_deletion_once(console_page, server):
    page, link = console_page, server.create()
    page.goto(f"/links/{link['code']}")
    page.get_by_role("button", name="Delete").click()
    sendings = (
        page.get_by_role("alertdialog")
        .get_by_role("button", name="Delete")
        .evaluate(
            """button => {
            const sent = [];
            addEventListener("submit", (event) => sent.push(!event.defaultPrevented));
            button.click();
            button.click();
            return sent;
        }"""
        )
    )
    assert sendings == [True, False]
    expect(page.get_by_role("status")).to_have_text(f"Deleted {link['code']}.")
