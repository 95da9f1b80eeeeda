import pytest

from tests.support.shlink import done, fault

pytestmark = pytest.mark.anyio

E = "https://example.com/"


@pytest.fixture
async def ann(staff):
    return await staff.join("member")


@pytest.fixture
async def teams(api, ann, team_with):
    """Ann edits in the first, views the second, and is not in the third. Each has one link."""
    teams = {
        "edited": await team_with("Sales", editor=ann),
        "viewed": await team_with("Press", viewer=ann),
        "hidden": await team_with("HR"),
    }
    for code, team in teams.items():
        link = {"url": E + code, "code": code, "team": team, "tags": ["all", code]}
        (await api.post("/links", json=link)).raise_for_status()
    await ann.shorten("own", E + "own", tags=["all"])
    return teams


async def tags_of(rest):
    return {
        each["tag"]: each["shortUrlsCount"]
        for each in (await rest.read("/tags/stats"))["tags"]["data"]
    }


@pytest.mark.parametrize("order", ["dateCreated", "shortCode", "nonBotVisits", "visits"])
async def test_lists_have_the_callers_teams_and_no_other(order, api, ann, teams, rest_of):
    rest, key = rest_of(ann), rest_of(await ann.make_key(team=teams["edited"]))
    assert set(await rest.codes(orderBy=order)) == {"own", "edited", "viewed"}
    assert await key.codes(orderBy=order, tags=["all"], searchTerm="example") == ["edited"]
    assert await tags_of(rest) == {"all": 3, "edited": 1, "viewed": 1}
    await key.create("made")
    await api.delete(f"/teams/{teams['edited']}/members/{ann.user['id']}")
    assert set(await rest.codes(orderBy=order)) == {"own", "viewed"}
    assert (await rest.get("/short-urls/made")).status_code == 404


async def test_a_tag_changes_only_on_the_links_that_the_caller_may_edit(ann, teams, rest, rest_of):
    hers = rest_of(ann)
    assert (await hers.put("/tags", json={"oldName": "all", "newName": "hidden"})).is_success
    assert set(await rest.codes(tags=["all"])) == {"viewed", "hidden"}
    assert fault(await hers.delete("/tags?tags[]=viewed"))[:2] == (403, "forbidden-tag-operation")
    assert (await hers.delete("/tags?tags[]=hidden")).status_code == 204
    assert await tags_of(rest) == {"all": 2, "edited": 1, "viewed": 1, "hidden": 1}


async def test_a_teams_key_creates_finds_edits_and_deletes_in_its_team(api, ann, teams, rest_of):
    key = rest_of(await ann.make_key(team=teams["edited"]))
    assert (await key.create(url=E + "edited", findIfExists=True))["shortCode"] == "edited"
    for other in ("own", "viewed", "hidden"):
        made = await key.create(url=E + other, findIfExists=True)
        assert (await api.get(f"/links/{made['shortCode']}")).json()["team"] == teams["edited"]
        body = {"longUrl": E + other, "customSlug": other, "findIfExists": True}
        assert fault(await key.post("/short-urls", json=body))[1] == "non-unique-slug"
    assert done(await key.patch("/short-urls/edited", json={"longUrl": E}))["longUrl"] == E
    assert (await key.put("/tags", json={"oldName": "all", "newName": "ours"})).is_success
    assert (await key.delete("/short-urls/edited")).status_code == 204
    assert "edited" not in await key.codes()
    assert (await api.post("/links/edited/restore")).json()["tags"] == ["ours", "edited"]


async def test_a_personal_key_finds_no_link_of_a_team_in_place_of_a_new_one(ann, teams, rest_of):
    assert (await rest_of(ann).create(url=E + "edited", findIfExists=True))["shortCode"] != "edited"


async def test_an_editor_of_two_teams_without_a_role_is_told_to_use_a_teams_key(
    staff, team_with, rest_of
):
    bo = await staff.join()
    await team_with("One", editor=bo)
    await rest_of(bo).create("first")
    await team_with("Two", editor=bo)
    refusal = await rest_of(bo).post("/short-urls", json={"longUrl": E})
    assert (refusal.status_code, "team's key" in refusal.json()["detail"]) == (403, True)


async def test_a_reserved_domain_takes_only_its_teams_links(api, ann, teams, rest_of, other_domain):
    await api.patch("/domains/1", json={"teams": [teams["edited"]]})
    key, body = (
        rest_of(await ann.make_key(team=teams["edited"])),
        {"longUrl": E, "domain": other_domain},
    )
    assert other_domain in [
        each["domain"] for each in (await key.read("/domains"))["domains"]["data"]
    ]
    assert done(await key.post("/short-urls", json=body))["domain"] == other_domain
    assert fault(await rest_of(ann).post("/short-urls", json=body))[:2] == (403, "forbidden")
