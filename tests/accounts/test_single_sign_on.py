"""Which account and teams a person gets from a real provider. tests/system has the protocol."""

import httpx
import pytest

from hopline.accounts.models import MAX_TEAMS_OF_A_USER
from tests.support.console import Console, text_of
from tests.support.oidc import oidc_provider
from tests.support.signing_in import AT_CONSOLE, accept, enrol, new_team, team_roles, user_with

pytestmark = pytest.mark.anyio

EMAIL = "mei@example.com"


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    with oidc_provider(tmp_path_factory.mktemp("provider"), AT_CONSOLE["admin_url"]) as provider:
        yield provider


@pytest.fixture
def settings(provider):
    return AT_CONSOLE | provider.settings


@pytest.fixture
def arrive(admin, provider):
    """Signs a person in. Returns their console, whose `landing` is Hopline's last answer."""

    async def sign_in(email=EMAIL, **claims):
        provider.expect(email, **claims)
        console = Console(admin)
        url = (await console.get("/sign-in/sso")).headers["location"]
        async with httpx.AsyncClient(trust_env=False, verify=False) as browser:
            for method in ("GET", "POST", "GET"):
                url = httpx.URL(url).join((await browser.request(method, url)).headers["location"])
        console.landing = await console.get(url)
        return console

    return sign_in


async def test_a_listed_domain_gets_a_member_without_a_password(api, arrive, console):
    own = await arrive("Mei@Example.com", name="梅")
    assert "You use single sign-on" in text_of(await own.get("/account"))
    user = await user_with(api, EMAIL)
    assert (user["name"], user["roles"], user["has_password"]) == ("梅", ["member"], False)
    for path in ("/audit", "/users", f"/users/{user['id']}"):
        assert EMAIL in text_of(await console.get(path))


@pytest.mark.parametrize("email", ["a@other.test", "a@sub.example.com", "a@notexample.com"])
async def test_other_domains_need_an_invitation(api, arrive, email):
    assert "has no account here" in text_of((await arrive(email)).landing)
    team = await new_team(api)
    await api.post("/invitations", json={"email": email, "team": team, "team_role": "viewer"})
    assert not await (await arrive(email, email_verified=False)).is_signed_in()
    assert await (await arrive(email)).is_signed_in()
    assert (await user_with(api, email))["roles"] == []
    assert await team_roles(api, team) == {email: "viewer"}


async def test_only_a_verified_email_joins_an_account_which_keeps_its_keys(staff, arrive):
    user = await staff.join("admin")
    for flag in (False, "false", None, 1):
        assert not await (await arrive(user.user["email"], email_verified=flag)).is_signed_in()
    assert (await (await arrive(user.user["email"])).get("/users")).status_code == 200
    assert (await user("GET", user.path)).json()["has_password"]


async def test_the_subject_names_the_account_and_not_the_email(api, arrive):
    await arrive(sub="first")
    renamed = await arrive("renamed@example.com", sub="first")
    assert EMAIL in text_of(await renamed.get("/account"))
    assert "another identity" in text_of((await arrive(sub="second")).landing)
    await api.delete(f"/users/{(await user_with(api, EMAIL))['id']}/single-sign-on")
    assert not await renamed.is_signed_in()
    assert await (await arrive(sub="second")).is_signed_in()


async def test_a_manager_who_took_an_email_first_is_shut_out(admin, api, staff, arrive, clock):
    manager = await staff.join()
    team = await new_team(api, manager=manager)
    url = (await manager("POST", "/invitations", email=EMAIL, team=team)).json()["url"]
    squatter = await accept(admin, url)
    await enrol(squatter, clock)
    assert await (await arrive()).is_signed_in()
    assert not await squatter.is_signed_in()
    assert (await squatter.sign_in(EMAIL)).status_code == 401


async def test_a_second_factor_is_asked_for_after_the_provider_too(arrive, clock):
    app, _ = await enrol(await arrive(), clock)
    console = await arrive()
    assert not await console.is_signed_in()
    await console.submit("/sign-in/two-factor", otp=app.at(clock()))
    assert await console.is_signed_in()


async def test_groups_take_away_only_what_groups_gave(api, arrive):
    sales, hr, given = [await new_team(api, name) for name in ("Sales", "人事", "Given")]

    async def roles():
        return [(await team_roles(api, team)).get(EMAIL) for team in (sales, hr, given)]

    await arrive(groups=["SALES", "/人事", "No such team"])
    user = await user_with(api, EMAIL)
    await api.put(f"/teams/{given}/members/{user['id']}", json={"role": "viewer"})
    for too_long in ({"_claim_names": {"groups": "src1"}}, {"hasgroups": True}):
        assert await (await arrive(spoiled=too_long)).is_signed_in()
        assert await roles() == ["editor", "editor", "viewer"]
    await arrive(groups=["Sales", "Given"])
    assert await roles() == ["editor", None, "viewer"]
    other_claim = {"spoiled": {"_claim_names": {"address": "src1"}}}
    for no_groups in ({"groups": []}, {}, {"groups": {"odd": 1}}, other_claim):
        await arrive(groups=["Sales"])
        assert await (await arrive(**no_groups)).is_signed_in()
        assert await roles() == [None, None, "viewer"]


@pytest.mark.parametrize(
    ("flags", "is_admitted"),
    [
        ({"xms_edov": True}, True),
        ({"xms_edov": "1"}, True),
        ({"xms_edov": False}, False),
        ({"xms_edov": "0"}, False),
        ({}, False),
        ({"xms_edov": True, "email_verified": False}, False),
    ],
)
async def test_entras_flag_stands_in_for_a_missing_email_verified(arrive, flags, is_admitted):
    console = await arrive(email_verified=None, spoiled={"email": EMAIL} | flags)
    assert await console.is_signed_in() == is_admitted


async def test_a_team_joined_by_invitation_outlasts_the_group(api, arrive):
    team = await new_team(api)
    console = await arrive(groups=["Sales"])
    made = await api.post("/invitations", json={"email": EMAIL, "team": team})
    await console.submit(made.json()["url"])
    await arrive(groups=[])
    assert await team_roles(api, team) == {EMAIL: "editor"}


async def test_a_manager_cannot_capture_a_group_by_renaming(api, staff):
    manager = await staff.join("member")
    team = await new_team(api, manager=manager)
    assert await manager.status("PATCH", f"/teams/{team}", name="Board") == 403


async def test_too_many_groups_still_sign_in(api, arrive):
    names = [f"Team {number}" for number in range(MAX_TEAMS_OF_A_USER + 1)]
    teams = [await new_team(api, name) for name in names]
    assert await (await arrive(groups=names)).is_signed_in()
    assert [await team_roles(api, team) for team in teams[-2:]] == [{EMAIL: "editor"}, {}]
