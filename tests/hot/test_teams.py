import pytest

from tests.support.console import text_of

pytestmark = pytest.mark.anyio


async def listed(holder, query=""):
    return {each["code"] for each in (await holder("GET", f"/hot?{query}")).json()["items"]}


async def test_hot_links_and_pins_follow_a_links_present_team(api, staff, team_with, shorten):
    ann, bo = await staff.join(), await staff.join_with("hot:write")
    sales, hr = await team_with("Sales", viewer=ann), await team_with("HR", editor=bo)
    await shorten("a", "b", team=sales)
    await api.put("/hot/a")
    assert (await listed(ann), await listed(bo)) == ({"a"}, set())
    assert (await bo.status("DELETE", "/hot/a"), await ann.status("PUT", "/hot/b")) == (404, 403)
    await api.patch("/links/a", json={"team": hr})
    assert (await listed(ann), await listed(bo)) == (set(), {"a"})
    assert await bo.status("DELETE", "/hot/a") == 204


async def test_the_list_is_filtered_by_team(api, staff, team_with, shorten, console_of):
    root, sales = await staff.join("admin"), await team_with("Sales")
    await shorten("shared", team=sales)
    await root.shorten("own")
    for code in ("shared", "own"):
        await api.put(f"/hot/{code}")
    assert await listed(root, f"team={sales}") == {"shared"}
    assert await listed(root, "team=personal") == {"own"}
    assert await root.status("GET", "/hot?team=Sales") == 422
    console = await console_of(root)
    page = text_of(await console.get(f"/hot?team={sales}"))
    assert ("/shared" in page, "/own" in page) == (True, False)
    done = await console.submit(f"/hot/unpin?team={sales}", code="shared")
    assert done.headers["location"] == f"/hot?team={sales}"
