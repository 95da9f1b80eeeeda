import html
import re

import pytest

from tests.support.console import field_errors, fields_of, text_of

pytestmark = pytest.mark.anyio

E = "https://example.com/"


def addresses_in(page, pattern):
    part = re.search(pattern, page.text, re.DOTALL)[0]
    return [html.unescape(each) for each in re.findall(r'href="([^"]+)"', part)]


def choices_on(page):
    return addresses_in(page, r'<nav id="team-choices".*?</nav>')


def options_of(page, name):
    select = re.search(f'<select[^>]* name="{name}".*?</select>', page.text, re.DOTALL)
    return select and re.findall(r">([^<>]+)</option>", select[0])


async def stored(api, code):
    link = (await api.get(f"/links/{code}")).json()
    return link["team"], link["owner"]


async def move(console, code, query="", **changes):
    form = fields_of(await console.get(f"/links/{code}"), "ownership")
    return await console.submit(f"/links/{code}/move{query}", **form | changes)


async def test_a_user_in_no_team_sees_nothing_about_teams(firm, staff, console_of):
    loner = await staff.join("member")
    await loner.shorten("mine")
    console = await console_of(loner)
    for path in ("/", "/links", "/links/mine"):
        page = await console.get(path)
        assert "team-choices" not in page.text
        assert not re.search("team|owner", text_of(page), re.IGNORECASE)


async def test_the_switcher_keeps_filters_and_the_menu_keeps_the_choice(firm, console_of):
    console = await console_of(firm.boss)
    page = await console.get(f"/links?q=a&team={firm.sales}")
    teams = ("personal", firm.print, firm.sales)
    assert choices_on(page) == ["/links?q=a", *(f"/links?q=a&team={each}" for each in teams)]
    menu = addresses_in(page, r'<div id="menu".*?</nav>')
    paths = ["/", "/links", "/tags", "/campaigns", "/analytics", "/hot", "/transfers"]
    assert [each for each in menu if "?" in each] == [f"{path}?team={firm.sales}" for path in paths]
    assert choices_on(await console.get("/account"))[0] == "/links"


async def test_among_many_teams_the_frame_stays_small_and_a_search_finds_any(console, add_team):
    ids = [await add_team(f"Shop {number}") for number in range(120)]
    page = await console.get(f"/links?team={ids[-1]}")
    assert len(choices_on(page)) == 10
    assert f"/links?team={ids[-1]}" in choices_on(page)
    assert "first 100 of 120" in text_of(await console.get("/switch-team"))
    for back, path in [("/hot", "/hot"), ("//example.com/hot", "/")]:
        found = await console.get("/switch-team", params={"name": " SHOP 99", "page": back})
        assert addresses_in(found, "<main.*</main>") == [f"{path}?team={ids[99]}"]


async def test_anothers_team_in_the_address_shows_no_links_and_no_name(api, firm, console_of):
    await api.post("/links", json={"url": E, "code": "pay", "team": firm.hr})
    await firm.boss.shorten("mine")
    console = await console_of(firm.boss)
    for team in (firm.hr, "999", "nonsense"):
        for path in ("/", "/links"):
            page = await console.get(f"{path}?team={team}")
            assert "Unknown team" in page.text
            assert 'id="shorten"' not in page.text
            assert not re.search(r"/pay|/mine|\bHR\b", text_of(page))
        refused = await console.submit(f"/?team={team}", url=f"{E}typed")
        assert "not one of yours" in text_of(refused)
        assert fields_of(refused, "shorten")["url"] == [f"{E}typed"]
    assert "HR" not in text_of(await console.get("/switch-team"))


async def test_home_says_where_a_link_goes_and_creates_it_there(api, firm, console_of):
    boss, editor = await console_of(firm.boss), await console_of(firm.editor)
    for code, console, path, words, team in [
        ("a", boss, "/", "New links are personal", None),
        ("b", boss, f"/?team={firm.print}", "go to the team Print", firm.print),
        ("c", editor, "/", "go to the team Sales", firm.sales),
    ]:
        page = await console.get(path)
        assert words in text_of(page)
        made = await console.submit(path, **fields_of(page, "shorten") | {"url": E, "code": code})
        assert "Your short link is ready" in text_of(made)
        assert (await stored(api, code))[0] == team


async def test_home_asks_for_a_team_if_it_cannot_use_the_chosen_one(staff, add_team, console_of):
    user = await staff.join()
    roles = {"A": "editor", "B": "editor", "C": "viewer"}
    a, b, c = [await add_team(name, {user: role}) for name, role in roles.items()]
    console = await console_of(user)
    for path in ("/", f"/?team={c}", "/?team=personal"):
        page = await console.get(path)
        assert 'id="shorten"' not in page.text
        assert addresses_in(page, "<main.*</main>") == [f"/?team={a}", f"/?team={b}"]


async def test_only_open_domains_and_teams_are_offered(api, firm, console_of):
    await api.post("/domains", json={"host": "open.example"})
    reserved = await api.post("/domains", json={"host": "sales.example", "teams": [firm.sales]})
    reserved.raise_for_status()
    console = await console_of(firm.boss)
    for team, is_offered in [(firm.sales, True), (firm.print, False), ("personal", False)]:
        hosts = options_of(await console.get(f"/?team={team}"), "domain")
        assert "open.example" in hosts
        assert ("sales.example" in hosts) == is_offered
    await firm.boss.shorten("a", team=firm.sales, domain="sales.example")
    assert options_of(await console.get("/links/a?domain=sales.example"), "team") is None


async def test_a_team_role_alone_is_enough_and_a_viewer_gets_no_controls(firm, console_of):
    link = await firm.editor.shorten("a")
    await firm.editor.shorten("gone")
    await firm.editor("DELETE", "/links/gone")
    editor, reader = await console_of(firm.editor), await console_of(firm.reader)
    page = await editor.follow(await editor.submit("/links", action="disable", id=link["id"]))
    assert "Updated 1 link." in text_of(page)
    assert "Move to team" not in page.text
    assert (await editor.submit("/selection", action="delete", id=link["id"])).status_code == 200
    assert 'id="ownership"' not in (await editor.get("/links/a")).text
    assert (await reader.get(f"/?team={firm.sales}")).headers["location"].endswith(firm.sales)
    assert (await reader.get("/links/a/qr")).status_code == 200
    for path in ("/links", "/links/a", "/links?deleted=true"):
        text = text_of(await reader.get(path))
        assert "Sales" in text
        assert firm.editor.user["email"] in text
        assert not re.search(r"New link|Save changes|Delete\b|Erase|Restore|Move", text)


async def test_the_owner_filter_names_colleagues_but_no_stranger(firm, staff, console_of):
    await firm.editor.shorten("theirs")
    await firm.boss.shorten("mine", team=firm.sales)
    console, stranger = await console_of(firm.boss), await staff.join("member")
    page = await console.get(f"/links?team={firm.sales}&owner={firm.editor.user['id']}")
    assert "/theirs" in text_of(page)
    assert "/mine" not in text_of(page)
    emails = [each.user["email"] for each in (firm.boss, firm.editor, firm.reader)]
    assert options_of(page, "owner") == ["Any owner", *emails]
    page = await console.get(f"/links?owner={stranger.user['id']}")
    assert stranger.user["email"] not in page.text


async def test_a_manager_changes_owner_and_team_and_the_history_names_them(api, firm, console_of):
    await firm.editor.shorten("a")
    console, boss = await console_of(firm.boss), firm.boss.user
    offered = options_of(await console.get("/links/a"), "team")
    assert offered == ["Sales", "No team (personal)", "Print"]
    refused = await move(console, "a", team=firm.print, owner=firm.reader.user["id"])
    assert field_errors(refused) == {"owner": "Owner must be a member of the chosen team."}
    moved = await move(console, "a", f"?team={firm.sales}", team=firm.print, owner=boss["id"])
    assert moved.headers["location"] == f"/links/a?team={firm.print}"
    assert await stored(api, "a") == (firm.print, boss["id"])
    history = text_of(await console.follow(moved)).partition("History")[2]
    assert "Sales → Print" in history
    assert f"{firm.editor.user['email']} → {boss['email']}" in history


async def test_a_move_out_of_sight_says_so_and_returns_to_the_list(api, firm, console_of):
    await firm.editor.shorten("a")
    console = await console_of(firm.boss)
    moved = await move(console, "a", f"?team={firm.sales}", team="personal")
    assert moved.headers["location"] == f"/links?team={firm.sales}"
    assert "you can no longer see it" in text_of(await console.follow(moved))
    assert await stored(api, "a") == (None, firm.editor.user["id"])


async def test_an_administrator_names_the_owner_by_email(api, firm, console):
    await api.post("/links", json={"url": E, "code": "a"})
    form = fields_of(await console.get("/links/a"), "ownership")
    for email in ("nobody@example.com", "no address"):
        refused = await move(console, "a", owner=email)
        assert "email of a user" in field_errors(refused)["owner"]
        assert fields_of(refused, "ownership")["owner"] == [email]
    await move(console, "a", owner=f" {firm.boss.user['email'].upper()} ")
    # A form from before that changes only the team.
    await console.submit("/links/a/move", **form | {"team": firm.hr})
    assert await stored(api, "a") == (firm.hr, firm.boss.user["id"])


async def test_selected_links_move_one_by_one_and_failures_say_why(api, firm, console_of):
    own, stuck = await firm.boss.shorten("own"), await firm.boss.shorten("stuck", team=firm.print)
    console, ids = await console_of(firm.boss), [own["id"], stuck["id"]]
    for place, words in [("", "Choose the team"), (firm.hr, "not one of yours")]:
        page = await console.submit("/links", action="move", id=ids, destination=place)
        assert words in text_of(page)
        assert len(fields_of(page, "selection")["id"]) == 2
    page = await console.submit("/links", action="move", id=ids, destination=firm.sales)
    assert "Moved 1 link to Sales." in text_of(page)
    assert text_of(page).count("Only a manager can move a link out of a team.") == 2
    assert fields_of(page, "selection")["id"] == [stuck["id"]]
    ids = [own["id"], (await firm.editor.shorten("theirs"))["id"]]
    moved = await console.submit("/links", action="move", id=ids, destination="personal")
    words = "2 links are now personal. 1 went to its owner, and you can no longer see it."
    assert words in text_of(await console.follow(moved))


async def test_a_link_that_leaves_its_team_does_not_go_to_a_disabled_owner(api, firm):
    await firm.editor.shorten("a")
    await api.patch(f"/users/{firm.editor.user['id']}", json={"enabled": False})
    moved = await firm.boss("PATCH", "/links/a", team=None)
    assert moved.json()["owner"] == firm.boss.user["id"]
