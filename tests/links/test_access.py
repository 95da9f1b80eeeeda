"""Who may see and change which links and clicks."""

from types import SimpleNamespace

import pytest

from hopline.links.scopes import EVERYONE, Scope

pytestmark = pytest.mark.anyio


def owned(owner_id, team_id=None):
    return SimpleNamespace(owner_id=owner_id, team_id=team_id)


async def codes(caller, query=""):
    return [link["code"] for link in (await caller("GET", f"/links?{query}")).json()["items"]]


def test_the_operator_anonymous_callers_and_a_user_are_three_separate_owners():
    owners = (None, 0, 7)
    for owner in owners:
        scope = Scope.owner(owner)
        assert [each for each in owners if scope.includes(owned(each))] == [owner]
        shared = [each for each in owners if not scope.intersection(Scope.owner(each)).is_empty]
        assert shared == [owner]
        assert scope.intersection(EVERYONE) == EVERYONE.intersection(scope) == scope
        assert EVERYONE.includes(owned(owner))


async def test_no_list_shows_a_member_anothers_link(api, staff):
    one, other, viewer = [await staff.join(role) for role in ("member", "member", "viewer")]
    for member, code in [(one, "one"), (other, "other")]:
        assert (await member.shorten(code, tags=["t"]))["owner"] == member.user["id"]
    for query in ("", "q=o", "tag=t", "sort=-clicks", "domain=sho.rt", "tag=t&q=example"):
        assert (await codes(one, query), await codes(viewer, query)) == (["one"], ["other", "one"])
    theirs = f"owner={other.user['id']}"
    assert (await codes(one, theirs), await codes(viewer, theirs)) == ([], ["other"])
    assert (await one.shorten())["id"] != (await other.shorten())["id"]


async def test_a_members_total_has_only_their_own_clicks(api, admin, staff, edge):
    members = [await staff.join("member") for _ in range(3)]
    for member, code in zip([0, 0, 1], "abc", strict=True):
        await members[member].shorten(code)
    await edge.create("d")
    for code in "aabcd":
        await edge.visit(f"/{code}")
    await edge.hand_over(admin)
    key = await api.post("/keys", json={"name": "a", "permissions": ["links:read"]})
    operators = await api.get("/stats", headers={"Authorization": f"Bearer {key.json()['key']}"})
    totals = [await member("GET", "/stats") for member in members]
    clicks = [each.json()["clicks"] for each in [*totals, operators, await api.get("/stats")]]
    assert clicks == [3, 1, 0, 1, 5]


async def test_seeing_all_links_is_not_changing_them(staff):
    await (await staff.join("member")).shorten("a")
    reader, moderator = await staff.join("member", "viewer"), await staff.join("moderator")
    for caller, statuses in [(reader, [403, 403]), (moderator, [200, 204])]:
        edit = await caller.status("PATCH", "/links/a", enabled=False)
        assert [edit, await caller.status("DELETE", "/links/a")] == statuses


async def test_only_its_owner_or_an_administrator_takes_a_deleted_code_again(staff):
    owner, moderator, administrator = [
        await staff.join(r) for r in ("member", "moderator", "admin")
    ]
    for heir in (owner, administrator):
        await owner.shorten("a")
        await owner("DELETE", "/links/a")
        assert (await moderator.shorten("a"))["code"] == "code_taken"
        assert (await heir.shorten("a"))["owner"] == heir.user["id"]
