"""Takes a `Console` through invitations and two-factor sign-in."""

import re

import pyotp

from tests.support.console import Console
from tests.support.staff import PASSWORD

# With this, one-time addresses lead to where `Console` keeps its cookies.
AT_CONSOLE = {"admin_url": "https://admin"}


async def new_team(api, name="Sales", **members):
    """Create a team whose members are given by role, each as a `Holder`, and return its id."""
    team = (await api.post("/teams", json={"name": name})).raise_for_status().json()["id"]
    for role, holder in members.items():
        path = f"/teams/{team}/members/{holder.user['id']}"
        (await api.put(path, json={"role": role})).raise_for_status()
    return team


async def team_roles(api, team):
    """Return each member's role by their email."""
    members = (await api.get(f"/teams/{team}/members")).json()["items"]
    return {member["email"]: member["role"] for member in members}


async def user_with(api, email):
    """Return the user who has this email, or None."""
    return next(iter((await api.get("/users", params={"email": email})).json()["items"]), None)


async def accept(admin, url):
    """Accept an invitation as a newcomer, and return their console."""
    console = Console(admin)
    assert (await console.submit(url, name="Newcomer", password=PASSWORD)).status_code == 303
    return console


def app_for(page_text):
    """Return an authenticator app that has the secret which the page shows."""
    return pyotp.TOTP(re.search(r'id="secret">([^<]+)', page_text)[1].replace(" ", ""))


def recovery_codes(page):
    return re.findall(r"<li><code>([^<]+)", page.text)


async def enrol(console, clock):
    """Turn on two-factor sign-in, and return the app and the recovery codes a minute later."""
    app = app_for((await console.get("/account/two-factor")).text)
    page = await console.submit("/account/two-factor", otp=app.at(clock()), present=PASSWORD)
    assert page.status_code == 200
    clock.now += 60
    return app, recovery_codes(page)
