import html
import re

import pytest

from hopline.core.clock import DAY
from hopline.core.errors import UnavailableError
from tests.support.console import field_errors, fields_of, text_of

pytestmark = pytest.mark.anyio

E = "https://example.com"


def codes_on(page):
    return re.findall(r'<a class="truncate" href="/links/[^"]+">[^/]+/([^<]+)</a>', page.text)


@pytest.fixture
async def ids(api, clock):
    ids = {}
    for code, options in [
        ("a", {"title": "Spring sale", "tags": ["print"]}),
        ("b", {"enabled": False, "tags": ["print", "sms"]}),
        ("c", {"expires_at": "2020-01-01T00:00:00Z"}),
    ]:
        clock.now += 1
        ids[code] = (await api.post("/links", json={"url": E, "code": code, **options})).json()[
            "id"
        ]
    return ids


async def field_of_each(api, name):
    return {link["code"]: link[name] for link in (await api.get("/links")).json()["items"]}


async def test_the_filters_narrow_the_list(api, console, ids):
    await api.post("/domains", json={"host": "go.example"})
    await api.post("/links", json={"url": E, "code": "d", "domain": "go.example"})
    expected = {
        "q=&tag=&state=&domain=&sort=&fbclid=1": "dcba",
        "q=SPRING": "a",
        "tag=Print&sort=created_at": "ab",
        "state=disabled": "b",
        "state=active&domain=sho.rt": "a",
        "domain=go.example": "d",
        "q=nothing": "",
    }
    assert {q: "".join(codes_on(await console.get(f"/links?{q}"))) for q in expected} == expected


async def test_the_next_page_keeps_the_filters(console, ids):
    first = await console.get("/links?tag=print&limit=1")
    second = await console.get(html.unescape(re.search('rel="next" href="([^"]+)', first.text)[1]))
    assert (codes_on(first), codes_on(second)) == (["b"], ["a"])
    assert ("First page" in text_of(second), "Next page" in text_of(second)) == (True, False)


@pytest.mark.parametrize("settings", [{"archive_after": "1d"}])
async def test_archived_links_have_their_own_list_and_a_save_brings_them_back(
    admin, console, ids, clock
):
    clock.now += 2 * DAY
    admin.worker.archiving.archive_links()
    assert codes_on(await console.get("/links?archived=true")) == ["c"]
    page = await console.get("/links/c")
    assert "This link is archived." in text_of(page)
    await console.submit("/links/c", **fields_of(page, "options"))
    assert "The archive is empty" in text_of(await console.get("/links?archived=true"))


async def test_a_bad_filter_is_explained(console):
    for name, value in [("tag", "t" * 65), ("state", "odd"), ("cursor", "odd"), ("domain", "odd")]:
        page = await console.get("/links", params={name: value})
        assert (page.status_code, 'role="alert"' in page.text) == (422, True)


async def test_a_row_shows_the_last_days_and_does_without_them_in_an_outage(
    admin, console, edge, ids, monkeypatch
):
    await edge.visit("/a")
    await edge.hand_over(admin)
    assert re.findall(r"last 30 days: (\d+)", (await console.get("/links")).text) == ["0", "0", "1"]

    async def fail(*arguments):
        raise UnavailableError("Away.")

    monkeypatch.setattr(admin.app.state.services.stats, "recent_days", fail)
    page = await console.get("/links")
    assert (codes_on(page), "sparkline" in page.text) == (["c", "b", "a"], False)


async def test_the_selected_links_are_tagged_switched_and_deleted(api, console, ids):
    async def act(action, codes, tags=""):
        chosen = [ids[code] for code in codes]
        return await console.submit("/links?tag=print", action=action, id=chosen, tags=tags)

    page = await console.follow(await act("tag", "ac", "x, PRINT"))
    assert (page.url.query, "Updated 2 links." in text_of(page)) == (b"tag=print", True)
    await act("untag", "ab", "print")
    assert await field_of_each(api, "tags") == {"a": ["x"], "b": ["sms"], "c": ["x", "PRINT"]}
    await act("disable", "a")
    await act("enable", "b")
    assert await field_of_each(api, "enabled") == {"a": False, "b": True, "c": True}
    assert "Deleted 1 link." in text_of(await console.follow(await act("delete", "a")))
    assert list(await field_of_each(api, "id")) == ["c", "b"]


async def test_a_refused_action_keeps_the_selection(console, ids):
    page = await console.submit("/links", action="tag", id=[ids["a"]], tags=" ")
    assert (list(field_errors(page)), fields_of(page, "selection")["id"]) == (["tags"], [ids["a"]])
    assert "Select at least one" in text_of(await console.submit("/links", action="delete"))


async def test_others_links_can_be_seen_but_not_selected_or_changed(api, console_of, staff, ids):
    user = await staff.join("member", "viewer")
    own, console = await user.shorten("own"), await console_of(user)
    assert re.findall(r'name="id" value="(\d+)"', (await console.get("/links")).text) == [own["id"]]
    page = await console.submit("/links", action="delete", id=[ids["a"], own["id"]])
    assert re.search("Done for 1 of 2 links.*links:write_all", text_of(page))
    assert codes_on(page) == ["c", "b", "a"]


async def test_a_member_sees_only_their_own_and_a_viewer_no_controls(console_of, staff, ids):
    member, viewer = [await console_of(await staff.join(role)) for role in ("member", "viewer")]
    assert "No links yet" in text_of(await member.get("/links"))
    page = await viewer.get("/links")
    assert (len(codes_on(page)), re.search("Delete|New link", text_of(page))) == (3, None)
