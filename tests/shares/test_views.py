"""Sharing and revoking in the console."""

import html
import re

import pytest

from tests.support.console import field_errors, text_of

pytestmark = pytest.mark.anyio


async def share_button(console, query):
    found = re.search(r'id="share" href="([^"]*)"', (await console.get(f"/analytics?{query}")).text)
    return found and html.unescape(found[1]).removeprefix("/shares/new?")


async def test_the_dashboard_offers_to_share_one_thing_to_its_editors(staff, team_with, console_of):
    editor, viewer = await staff.join(), await staff.join()
    team = await team_with("Sales", editor=editor, viewer=viewer)
    await editor.shorten("a", team=team)
    editors, viewers = await console_of(editor), await console_of(viewer)
    for query in ("code=a", "tag=print", f"team={team}", f"tag=print&team={team}"):
        assert await share_button(editors, f"{query}&country=DE") == query
        assert (await editors.get(f"/shares/new?{query}")).status_code == 200
        assert await share_button(viewers, query) is None
    for query in ("", "team=personal", "tag=a&tag=b", "tag=a&domain=sho.rt"):
        assert await share_button(editors, query) is None


async def test_a_form_that_is_sent_twice_shares_once(api, console):
    form = {"submission_id": "one", "expires_at": "2026-03-31"}
    pages = [await console.submit("/shares/new?tag=%3Cb%3E&tz=Asia/Shanghai", **form) for _ in "ab"]
    assert len({re.search(r'id="secret">([^<]*)', page.text)[1] for page in pages}) == 1
    [made] = (await api.get("/shares")).json()["items"]
    assert made["expires_at"].startswith(("2026-03-31T15:59:59", "2026-03-31T16:00:00"))
    assert "Tag <b>" in text_of(await console.get("/shares"))
    page = await console.follow(await console.submit(f"/shares/{made['id']}/delete"))
    assert "No shared reports" in text_of(page)


async def test_a_day_in_the_past_is_refused_beside_its_field(console):
    page = await console.submit("/shares/new?tag=print", expires_at="2020-01-01")
    assert (page.status_code, list(field_errors(page))) == (422, ["expires_at"])


async def test_an_old_form_does_not_share_the_link_that_has_its_code_now(api, console, edge):
    old = await edge.create("a")
    await api.delete("/links/a")
    await edge.create("a")
    page = await console.submit("/shares/new?code=a", link_id=old["id"])
    assert "Another link has taken this code" in text_of(page)
    assert (await api.get("/shares")).json()["items"] == []
