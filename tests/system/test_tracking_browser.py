"""UTM fields and the page of tags, in a browser without scripts."""

import uuid

from playwright.sync_api import expect

from tests.support.browser import signed_in_page


def test_utm_values_and_a_tag_are_edited_without_scripts(browser, server):
    tag = f"a/{uuid.uuid4().hex}"
    code = server.create(url="https://example.com/old?utm_source=sms", tags=[tag])["code"]
    with signed_in_page(browser, server, java_script_enabled=False) as page:
        page.goto(f"/links/{code}")
        page.locator("[name=url]").fill("example.com/new")
        page.get_by_label("Medium").fill("text")
        page.get_by_role("button", name="Save changes").dblclick()
        target = "https://example.com/new?utm_source=sms&utm_medium=text"
        expect(page.locator("[name=url]")).to_have_value(target)
        page.reload()
        expect(page.get_by_label("Medium")).to_have_value("text")

        page.goto(f"/tags?q={tag}")
        page.get_by_role("link", name=f"Edit {tag}").click()
        page.go_back()
        page.go_forward()
        page.get_by_label("Name", exact=True).fill(f"{tag}/b")
        page.get_by_role("button", name="Rename").dblclick()
        expect(page.get_by_role("heading", name="Tags", exact=True)).to_be_visible()
    link = server.api.get(f"/links/{code}").json()
    assert (link["url"], link["tags"]) == (target, [f"{tag}/b"])
