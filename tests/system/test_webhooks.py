"""Webhooks with a real server: in Chromium, in the commands, and across a restore."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.browser import assert_accessible, signed_in_page
from tests.support.processes import Server, run
from tests.support.receivers import Receiver
from tests.support.waiting import PATIENCE, eventually


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("webhooks"), webhook_networks="127.0.0.1") as server:
        yield server


@pytest.fixture
def receiver(server):
    with Receiver() as receiver:
        yield receiver
        for webhook in server.api.get("/webhooks").json()["items"]:
            server.api.delete(f"/webhooks/{webhook['id']}")


def test_a_webhook_is_added_tested_and_resent_once_however_the_browser_repeats(
    browser, server, receiver
):
    def wait_until_delivered():
        expect(page.locator("#state")).to_have_text("Delivered", timeout=PATIENCE * 1000)

    with signed_in_page(browser, server, "member") as page:
        page.goto("/webhooks/new")
        page.get_by_label("Receiver's URL").fill(receiver.url)
        page.get_by_label("link.created").check()
        assert_accessible(page)
        page.get_by_role("button", name="Add webhook").dblclick()
        receiver.secret = page.locator("#secret").inner_text()
        page.reload()
        page.goto("/webhooks")
        page.get_by_role("link", name=f"127.0.0.1:{receiver.port}").click()
        (second_tab := page.context.new_page()).goto(page.url)

        page.get_by_role("button", name="Send a test").dblclick()
        wait_until_delivered()
        assert_accessible(page)
        page.get_by_role("button", name="Send again").dblclick()
        eventually(lambda: len(receiver.accepted) == 2)
        wait_until_delivered()
        page.reload()
        page.go_back()
        page.goto(second_tab.url)
        assert_accessible(page)
        page.get_by_role("button", name="Turn off").dblclick()
        expect(page.get_by_role("button", name="Turn on")).to_be_visible()

        second_tab.get_by_role("button", name="Send a test").click()
        expect(second_tab.get_by_text("Turn it on first.")).to_be_visible()
    assert [kind for kind, _ in receiver.heard()] == ["webhook.test"] * 2
    assert len({each.id for each in receiver.requests}) == 1
    assert len(server.api.get("/webhooks").json()["items"]) == 1


def test_the_commands_manage_a_webhook_and_a_restore_turns_it_off(server, receiver, tmp_path):
    def hopline(*arguments, status=0, cwd=server.data.parent):
        result = run(*arguments, cwd=cwd)
        assert result.returncode == status, result.stderr
        return json.loads(result.stdout) if "--json" in arguments else result.stdout

    added = hopline(
        "webhook", "add", receiver.url, "--event", "link.created,clicks.stored", "--json"
    )
    receiver.secret, webhook = added["secret"], added["id"]
    server.visit("/" + server.create()["code"])
    eventually(lambda: len(receiver.accepted) == 2)
    assert {kind for kind, _ in receiver.heard()} == {"link.created", "clicks.stored"}
    receiver.status = 500
    assert "500" in hopline("webhook", "test", webhook, status=1)
    receiver.status = 204
    [failed] = hopline("webhook", "deliveries", webhook, "--state", "failed", "--json")
    hopline("webhook", "resend", webhook, failed["id"])
    eventually(lambda: len(receiver.accepted) == 3)

    hopline("backup", tmp_path / "saved")
    hopline("restore", tmp_path / "saved", cwd=tmp_path)
    assert hopline("webhook", "list", "--json", cwd=tmp_path)[0]["disabled_reason"] == "restored"
    assert not hopline("webhook", "edit", webhook, "--disable", "--json")["enabled"]
    hopline("webhook", "delete", webhook)
    assert hopline("webhook", "list", "--json") == []
