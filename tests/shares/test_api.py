"""Who may share, list and revoke a report."""

import pytest

from hopline.shares.service import shares as service
from hopline.storage import schema
from tests.support.shares import read, share

pytestmark = pytest.mark.anyio


@pytest.fixture
async def ann(staff):
    member = await staff.join("member")
    await member.shorten("a", tags=["print"])
    return member


async def listed(holder, query=""):
    return [each["name"] for each in (await holder("GET", f"/shares{query}")).json()["items"]]


@pytest.mark.parametrize("settings", [{"admin_url": "https://console.example"}])
async def test_the_address_is_shown_once_and_stored_nowhere(admin, api, ann):
    made = await share(ann, code="a", expires_at="2026-03-31")
    start, _, token = made.pop("url").partition("?token=")
    assert (start, len(token)) == ("https://console.example/shared", 43)
    assert made.items() >= {"kind": "link", "code": "a", "state": "active"}.items()
    assert (await ann("GET", "/shares")).json() == {"items": [made], "next_cursor": None}
    assert (await ann("GET", f"/shares/{made['id']}")).json() == made
    with admin.worker.backends.database.reading() as connection:
        rows = [
            connection.execute(each.select()).all() for each in (schema.shares, schema.audit_log)
        ]
    assert token not in repr(rows)


async def test_sharing_and_revoking_are_in_the_audit_log(api, ann, console):
    made = await share(ann, tag="print", expires_at="2026-03-31")
    assert [await ann.status("DELETE", f"/shares/{made['id']}") for _ in range(2)] == [204, 404]
    entries = (await api.get("/audit?kind=share")).json()["items"]
    expected = [(action, "tag: print", ann.user["email"]) for action in ("delete", "create")]
    assert [(each["action"], each["subject"], each["actor"]) for each in entries] == expected
    assert (await console.get("/audit?kind=share")).text.count("tag: print") == 2


@pytest.mark.parametrize(
    ("query", "body", "status"),
    [
        ("", {"code": None}, 422),
        ("", {"code": "a", "tag": "print"}, 422),
        ("", {"tag": "print", "team": "1"}, 422),
        ("", {"tag": " "}, 422),
        ("", {"tag": "x" * 999}, 422),
        ("", {"team": "personal"}, 422),
        ("", {"campaign": "spring"}, 422),
        ("", {"code": "a", "expires_at": "2026-01-01"}, 422),
        ("?team=1", {"code": "a"}, 422),
        ("?domain=sho.rt", {"tag": "print"}, 422),
        ("", {"code": "missing"}, 404),
        ("", {"team": "99"}, 404),
        ("", {"campaign": "99"}, 404),
        ("?team=99", {"tag": "print"}, 404),
    ],
)
async def test_a_share_names_exactly_one_thing_that_exists(ann, query, body, status):
    assert await ann.status("POST", f"/shares{query}", **body) == status
    assert await listed(ann) == []


async def test_sharing_needs_the_rights_to_read_and_to_edit(staff, team_with, ann):
    viewer, overseer = await staff.join("member"), await staff.join("viewer", "member")
    team = await team_with("Sales", editor=ann, viewer=viewer)
    await ann.shorten("b", team=team)
    keys = [await ann.make_key(permissions=[each]) for each in ("links:read", "links:write")]
    attempts = [("", {"code": "b"}), ("", {"team": team}), (f"?team={team}", {"tag": "print"})]
    expected = [(ann, 201), (viewer, 403), (overseer, 403), (await staff.join("member"), 404)]
    for holder, status in expected + [(key, 403) for key in keys]:
        found = [await holder.status("POST", f"/shares{query}", **body) for query, body in attempts]
        assert found == [status] * 3


async def test_a_links_share_is_managed_by_whoever_edits_the_link_today(api, staff, team_with, ann):
    colleague, stranger = await staff.join(), await staff.join("member")
    team = await team_with("Sales", editor=ann, manager=colleague)
    made = await share(ann, code="a")
    await share(ann, tag="print")
    assert await listed(colleague) == []
    await ann("PATCH", "/links/a", team=team)
    assert await listed(colleague) == await listed(await ann.make_key(team=team)) == ["a"]
    await api.delete(f"/teams/{team}/members/{ann.user['id']}")
    assert await listed(ann) == ["print", None]
    path = f"/shares/{made['id']}"
    assert (await ann("GET", path)).json()["state"] == "suspended"
    assert [await stranger.status(method, path) for method in ("GET", "DELETE")] == [404, 404]
    assert await colleague.status("DELETE", path) == 204


async def test_pages_hold_each_share_once_however_many_others_lie_between(staff, ann, monkeypatch):
    monkeypatch.setattr(service, "SHARES_IN_A_STEP", 2)
    monkeypatch.setattr(service, "MAX_STEPS", 2)
    other = await staff.join("member")
    for holder, tag in zip([ann, ann, *[other] * 5, ann, ann, ann], "abcdefghij", strict=True):
        await share(holder, tag=tag)
    names, cursor = [], ""
    while cursor is not None:
        page = (await ann("GET", f"/shares?limit=2&cursor={cursor}")).json()
        names, cursor = names + [each["name"] for each in page["items"]], page["next_cursor"]
    assert names == list("jihba")


async def test_a_maker_has_a_limit_of_shares(ann, monkeypatch):
    monkeypatch.setattr(service, "MAX_SHARES_OF_A_MAKER", 1)
    assert [await ann.status("POST", "/shares", code="a") for _ in range(2)] == [201, 409]


async def test_a_share_goes_with_its_links_erasure_and_with_its_team(admin, api, ann, team_with):
    team = await team_with("Sales", editor=ann)
    made = [await share(ann, code="a"), await share(ann, team=team)]
    await api.delete("/links/a?erase=true")
    await api.delete(f"/teams/{team}")
    assert (await api.get("/shares")).json()["items"] == []
    assert [(await read(admin, each)).status_code for each in made] == [404, 404]
