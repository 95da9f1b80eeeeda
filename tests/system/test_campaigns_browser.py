"""A campaign's round trip, in Chromium."""

import uuid

import openpyxl
from playwright.sync_api import expect

from tests.support.browser import assert_accessible
from tests.support.campaigns import workbook
from tests.support.waiting import PATIENCE, eventually

expect.set_options(timeout=PATIENCE * 1000)


def test_a_sheet_is_previewed_made_into_links_downloaded_and_forgotten(
    console_page, server, tmp_path
):
    page, name, file = console_page, f"春季 {uuid.uuid4().hex[:8]}", tmp_path / "list.xlsx"
    file.write_bytes(workbook(["客户号", "<i>phone"], ["007", "+86 138"], ["008", "+86 139"]))
    page.get_by_role("link", name="Campaigns").click()
    page.get_by_role("link", name="New campaign").click()
    page.wait_for_load_state()
    page.get_by_label("Sheet of recipients").set_input_files(file)
    expect(page.locator("#preview")).to_contain_text("+86 139")
    page.get_by_label("Name").fill(name)
    page.get_by_label("Target", exact=True).fill("https://shop.example/?c={nmber}")
    page.get_by_role("button", name="Make the links").click()
    expect(page.locator("#field-url-error")).to_contain_text("Its columns are 客户号, <i>phone")
    page.get_by_label("Target", exact=True).fill("https://shop.example/?c=")
    page.get_by_role("button", name="客户号").click()
    expect(page.locator("#preview")).to_contain_text("https://shop.example/?c=008")
    expect(page.locator(".field-error, main i")).to_have_count(0)
    page.set_viewport_size({"width": 375, "height": 667})
    assert_accessible(page)

    page.get_by_role("button", name="Make the links").dblclick()
    expect(page.locator("#recipients")).to_have_text("2")
    [campaign] = server.api.get("/campaigns", params={"name": name}).json()["items"]
    page.go_back()
    expect(page.get_by_role("button", name="Make the links")).to_be_enabled()
    page.go_forward()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert download.value.suggested_filename == f"{name}.xlsx"
    download.value.save_as(file)
    _, first, _ = openpyxl.load_workbook(file).active.values
    assert first[:2] == ("007", "+86 138")
    assert server.visit("/" + first[2].rpartition("/")[2]).location == "https://shop.example/?c=007"
    eventually(lambda: server.api.get(f"/campaigns/{campaign['id']}").json()["clicked"])
    page.reload()
    expect(page.locator("#clicked")).to_have_text("1")
    assert_accessible(page)

    second_tab = page.context.new_page()
    second_tab.goto(page.url)
    for tab in (page, second_tab):
        tab.get_by_role("button", name="Forget").click()
        tab.get_by_role("alertdialog").get_by_role("button", name="Forget").click()
        expect(tab.get_by_role("status")).to_contain_text("The recipients are forgotten")
    expect(page.locator("#clicked")).to_have_text("1")
