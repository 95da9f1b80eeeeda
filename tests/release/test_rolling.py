"""The processes of 0.1.0, from git's history, keep running while the database is migrated."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.ops.copy.runs import running, send, shorten
from tests.release.layouts import SHARDED, new_layout
from tests.support.processes import Server, environment
from tests.support.shards import upgrade_shards
from tests.support.staff import Staff
from tests.support.waiting import PATIENCE, eventually

pytestmark = pytest.mark.anyio

COMMIT = "477cf7f"


@pytest.fixture(scope="module")
def old_python(tmp_path_factory):
    """The start of a command that runs a module of 0.1.0."""
    folder, repository = tmp_path_factory.mktemp("0.1.0"), Path(__file__).parents[2]
    command = ["git", "archive", f"--output={folder}/source.tar", COMMIT, "src", "deploy"]
    if not (repository / ".git").exists() or subprocess.call(command, cwd=repository):
        pytest.skip("this copy of the source lacks the history that has 0.1.0")
    subprocess.run(["tar", "xf", "source.tar"], cwd=folder, check=True)
    return ("env", f"PYTHONPATH={folder}/src:{folder}", sys.executable, "-m")


def shard_with(python, layout, folder):
    command, variables = (
        [*python, "deploy.shards", *layout.shards],
        environment(database_url=layout.url),
    )
    subprocess.run(command, env=variables, cwd=folder, check=True, timeout=PATIENCE)


async def assert_old_admin_ignores_teams(old, api, team):
    """This is why docs/how-to/upgrade.md allows no team while an old admin process runs."""
    user = await Staff(api).join("member")
    membership = f"/teams/{team}/members/{user.user['id']}"
    await send(api, "PUT", membership, role="editor")
    await user.shorten("personal")
    await user.shorten("left", team=team)

    async def statuses(holder, code):
        headers = {"Authorization": f"Bearer {holder.key['key']}"}
        of_old = old.api.get(f"/links/{code}", headers=headers).status_code
        return of_old, await holder.status("GET", f"/links/{code}")

    assert await statuses(await user.make_key(team=team), "personal") == (200, 404)
    await send(api, "DELETE", membership)
    assert await statuses(user, "left") == (200, 404)


@pytest.mark.parametrize("name", ["postgresql", "mariadb", "mysql", *SHARDED])
async def test_an_old_edge_follows_a_new_admin_process_and_an_old_one_still_writes(
    name, old_python, request, tmp_path, clock
):
    layout = new_layout(name, request)
    if layout.shards:
        shard_with(old_python, layout, tmp_path)
    with Server(tmp_path, command=(*old_python, "hopline"), database_url=layout.url) as old:

        def answers(code, status):
            eventually(lambda: old.visit(f"/{code}").status == status)

        assert "team" not in old.create(code="cached")
        old.create(code="limited", max_clicks=1)
        answers("cached", 302)
        if layout.shards:
            upgrade_shards(layout.url, layout.shards)
            answers(old.create()["code"], 302)
        async with running(tmp_path / "new", clock, database_url=layout.url) as api:
            links = [{"url": f"https://example.com/{number}"} for number in range(2)]
            for made in old.api.post("/links/batch", json={"links": links}).json()["results"]:
                assert (await send(api, "GET", f"/links/{made['link']['code']}"))["team"] is None
            visits = [old.visit("/limited", accept_language="en").status for _ in range(2)]
            assert visits == [302, 410]

            team = await send(api, "POST", "/teams", name="Sales")
            await shorten(api, "shared", team=team["id"])
            await assert_old_admin_ignores_teams(old, api, team["id"])
            assert old.visit("/shared").status == 302
            await send(api, "DELETE", "/links/cached")
            answers("cached", 404)
            await send(api, "POST", "/links/cached/restore")
            answers("cached", 302)
            await send(api, "DELETE", "/links/shared?erase=true")
            answers("shared", 404)
        assert "Traceback" not in old.log
