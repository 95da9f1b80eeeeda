"""Every route of the console. A new one needs a sign-in unless it is listed here."""

import re
from urllib.parse import parse_qs, urlsplit

import pytest
from fastapi.routing import iter_route_contexts

from hopline.admin.console import MENU, create_console
from hopline.web.forms import MAX_FIELDS, MAX_FORM_BYTES
from tests.support.campaigns import Campaigns, customers
from tests.support.company import LISTED_PARTS, NO_TEAM, SHEET, USERS, WEBHOOK, state_of
from tests.support.console import Console
from tests.support.staff import PASSWORD

pytestmark = pytest.mark.anyio

OPEN = {"/setup", "/sign-in", "/preferences", "/public", "/public/"}
OPEN |= {"/static/{version}/{name}", "/public/static/{version}/{name}"}
# These answer 404 without a mail server, or without the token of a one-time address.
BY_MAIL = {"/invitation", "/forgot-password", "/reset-password", "/sign-in/once"}
OPEN |= BY_MAIL | {"/sign-in/sso", "/sign-in/sso/callback", "/shared"}
UPLOADS = ("/campaigns/new", "/campaigns/preview", "/resume")  # how their addresses end
# Pages that start like this take none of the filters, so they are opened only once.
UNFILTERED = ("/account", "/reference", "/campaigns/", "/webhooks/")


@pytest.fixture
def settings():
    return {"anonymous": True}


@pytest.fixture
def routes(admin):
    console = create_console(admin.app.state.services, dict, 1, is_public=True)
    found = iter_route_contexts(console.routes)
    routes = [(method, route.path) for route in found for method in route.methods]
    assert {("POST", "/links/{code}"), ("GET", "/sign-in")} < set(routes)
    return routes


def address_of(path):
    return re.sub("{[^}]+}", "1", path)


async def menu_of(console):
    """Return the addresses that the menu offers."""
    page = (await console.get("/account")).text
    menu = re.search('<nav aria-label="Sections">.*?</nav>', page, re.DOTALL)[0]
    return set(re.findall('href="([^"]+)"', menu))


async def test_only_the_listed_pages_open_without_a_sign_in(admin, routes):
    stranger = Console(admin)
    form = {"form_token": await stranger.form_token()}
    answered = set()
    for method, path in routes:
        answer = await stranger.request(method, address_of(path), data=form)
        if not answer.headers.get("location", "").startswith("/sign-in"):
            answered.add(path)
    assert answered == OPEN


async def test_every_form_refuses_a_forgery(admin, api, staff, console_of, routes):
    member = await console_of(await staff.join("member"))
    console = await console_of(administrator := await staff.join("admin"))
    await Campaigns(api).create(customers(1), administrator)  # for the form that resumes one
    ours, theirs = await console.form_token(), await member.form_token()
    forgeries = [("", "none"), (theirs, "none"), (ours, "same-site"), (ours, "cross-site")]
    # The set-up is over, no sign-in waits for its second factor, and the public form has no cookie
    # for a token to rest on.
    idle = ("/setup", "/sign-in/two-factor")
    posts = [path for method, path in routes if method != "GET" and path not in idle]
    for path in posts:
        for token, site in forgeries[2:] if path == "/public/" else forgeries:
            sent = {"data": {"form_token": token}, "headers": {"Sec-Fetch-Site": site}}
            status = (await console.post(address_of(path), **sent)).status_code
            assert status == 403 or (status == 404 and path in BY_MAIL), path


async def test_the_set_up_refuses_a_forgery(admin):
    first = {"name": "First", "email": "first@example.com", "password": PASSWORD}
    answer = await Console(admin).post(f"/setup?token={admin.services.setup_token}", data=first)
    assert (answer.status_code, admin.app.state.services.users.has_administrator()) == (403, False)


async def test_the_wanted_page_is_remembered_also_for_a_form(admin):
    stranger, page = Console(admin), "/links/%E6%B4%BB?domain=go.example"
    answers = [
        await stranger.get(page),
        await stranger.post("/links/a/delete", headers={"Referer": f"https://admin{page}"}),
    ]
    assert [parse_qs(urlsplit(a.headers["location"]).query) for a in answers] == [
        {"next": [page]}
    ] * 2


@pytest.mark.parametrize("role", ["admin", "moderator", "member", "viewer"])
async def test_the_menu_offers_what_opens_and_nothing_that_is_refused(console_of, staff, role):
    console = await console_of(await staff.join(role))
    offered = await menu_of(console)
    paths = {section.path for sections in MENU.values() for section in sections}
    assert {path for path in offered if (await console.get(path)).status_code != 200} == set()
    assert (offered == paths) == (role == "admin")


async def test_a_form_that_outlasts_its_sign_in_does_nothing(api, staff, console_of):
    user = await staff.join("member")
    console = await console_of(user)
    token = await console.form_token()

    async def slowly():
        yield f"form_token={token}".encode()
        await api.patch(user.path, json={"password": "another password"})
        yield b"&url=example.com"

    assert (await console.post("/", content=slowly())).headers["location"] == "/sign-in"
    assert (await api.get("/links")).json()["items"] == []


async def test_a_form_has_a_limit_on_its_size_and_its_fields(console):
    for content in (b"a" * (MAX_FORM_BYTES + 1), b"a=1&" * MAX_FIELDS):
        answer = await console.post("/", content=content)
        assert (answer.status_code, "smaller parts" in answer.text) == (413, True)


def pages_about(routes, team, method):
    """Return the addresses of the routes for signed-in users, naming what belongs to a team."""
    tag, in_team = f"?tag={team.tag}", f"team={team.id}"
    shares = [
        f"?code={team.code}",
        f"?campaign={team.campaign_id}",
        f"?{in_team}",
        f"{tag}&{in_team}",
    ]
    queries = {"/tags/edit": [tag], "/tags/delete": [tag], "/shares/new": shares}
    queries["/campaigns/{campaign_id}/sheet"] = ["?format=csv"]
    return [
        re.sub(r"{(\w+)[^}]*}", lambda name: team.names.get(name[1], "1"), path) + query
        for each, path in routes
        if each == method and path not in OPEN | {"/sign-out", "/sign-in/two-factor"}
        for query in queries.get(path, [""])
    ]


async def submit_every_form(console, routes, team):
    """Post to every route what its form would hold about a team, and return the responses."""
    token, answers = await console.form_token(), []
    form = {"form_token": token, "code": team.code, "link_id": team.link_id, "team": team.id}
    form |= WEBHOOK | {"title": "Mine", "name": "Mine", "tags": "mine", "merge_into": "Mine"}
    form |= {"role": "manager", "email": "user0@example.com", "id": [team.link_id, team.trashed_id]}
    for address in pages_about(routes, team, "POST"):
        if address.startswith("/account"):
            continue  # These name no team, and too many wrong passwords would lock the user out.
        files = {"file": ("mine.csv", SHEET)} if address.endswith(UPLOADS) else None
        is_selection = address in ("/links", "/selection")
        for action in ["tag", "disable", "move", "restore", "delete"] if is_selection else [""]:
            answers.append(await console.post(address, data=form | {"action": action}, files=files))
            if (page := answers[-1].headers.get("location", "")).startswith("/"):
                # The page that follows shows the form's notice. One repeats the tag that was
                # sent, whether or not it exists, so there the tag counts as sent.
                sent = {"Referer": address} if address.startswith("/tags/delete") else {}
                answers.append(await console.get(page, headers=sent))
    return answers


@pytest.mark.parametrize("kind", USERS)
async def test_no_page_shows_another_teams_links_with_any_filter(company, console_of, routes, kind):
    console = await console_of(company.callers[kind])
    teams = (company.sales, company.people)
    pages = {page for team in teams for page in pages_about(routes, team, "GET")}
    answers = [await console.get(page) for page in pages]
    opened = {answer.request.url.path for answer in answers if answer.status_code == 200}
    opened = {page for page in opened if not page.startswith(UNFILTERED)}
    answers += [await console.get(f"{page}?{q}") for page in opened for q in company.filters()]
    assert company.leaks(kind, answers) == {}
    assert company.secrets_in(answers) == []
    # The same requests do find the markers of the user's own team. Only managers see its webhook.
    is_manager = kind in ("manager", "another team's member")
    for team in teams:
        if team not in company.hidden_from(kind):
            seen = set().union(*map(team.parts_in, answers))
            assert seen >= LISTED_PARTS | {"recipient"}
            assert ("receiver" in seen) == is_manager


async def test_a_shared_report_shows_no_other_team_and_nobody_with_any_filter(
    admin, company, clock
):
    reader, answers = Console(admin), []
    for query in company.filters():
        clock.now += 2  # A reader may open a page this often.
        answers.append(await reader.get(f"/shared?token={company.sales.share_token}&{query}"))
    assert {answer.status_code for answer in answers} == {200}
    assert company.leaks("viewer", answers) == {}
    seen = set().union(*map(company.sales.parts_in, answers))
    assert "name" in seen
    assert not seen & {"recipient", "customer", "order", "receiver"}


@pytest.mark.parametrize("kind", USERS)
async def test_pages_and_forms_treat_another_team_as_if_it_did_not_exist(
    api, company, console_of, routes, kind
):
    console = await console_of(company.callers[kind])

    async def walk(team):
        pages = [await console.get(page) for page in pages_about(routes, team, "GET")]
        return pages + await submit_every_form(console, routes, team)

    for_nothing = [answer.status_code for answer in await walk(NO_TEAM)]
    for team in company.hidden_from(kind):
        before, answers = await state_of(api, team), await walk(team)
        assert [answer.status_code for answer in answers] == for_nothing
        assert company.leaks(kind, answers) == {}
        assert await state_of(api, team) == before
    assert await console.is_signed_in()


@pytest.mark.parametrize("kind", USERS[:3])
async def test_the_forms_change_a_teams_things_only_for_its_managers_and_editors(
    api, company, console_of, routes, kind
):
    console, before = await console_of(company.callers[kind]), await state_of(api, company.sales)
    answers = await submit_every_form(console, routes, company.sales)
    assert company.leaks(kind, answers) == {}
    after = await state_of(api, company.sales)
    changed = {subject for subject in before if after[subject] != before[subject]}
    if kind == "viewer":
        assert changed == set()
    else:
        assert changed >= {"links", "tags", "campaigns", "share"}
    assert after["team"]["name"] == "salesname"
    assert ("members" in changed) == (kind == "manager")
    if kind == "editor":
        # The editor has erased the link, and with it the event that waited.
        assert after["conversions"]["status"] == 404
        assert after["webhook"] == before["webhook"] | {"pending": 0}
    elif kind == "manager":
        assert after["webhook"]["status"] == 404


@pytest.mark.parametrize("kind", USERS[:3])
async def test_a_team_role_alone_opens_every_page_that_the_menu_offers(company, console_of, kind):
    console = await console_of(company.callers[kind])
    offered = await menu_of(console)
    assert offered >= {"/links", "/analytics", "/hot", "/transfers", "/teams"}
    assert offered >= {"/tags", "/campaigns", "/webhooks"}
    assert ("/shares" in offered) == (kind != "viewer")
    assert {path for path in offered if (await console.get(path)).status_code != 200} == set()
