"""The commands for links, where there are teams and a trash."""

import json
import uuid

import pytest

from tests.support.processes import Server, run

E = "https://example.com/"


@pytest.fixture
def team(server, member):
    """A new team, whose manager runs the commands."""
    team = server.api.post("/teams", json={"name": f"Sales {uuid.uuid4().hex[:6]}"}).json()
    headers = {"Authorization": f"Bearer {member['key']}"}
    [key] = server.api.get("/keys", headers=headers).json()["items"]
    team["members"] = f"/teams/{team['id']}/members"
    server.api.put(f"{team['members']}/{key['user_id']}", json={"role": "manager"})
    team["email"] = server.api.get(f"/users/{key['user_id']}").json()["email"]
    return team


@pytest.fixture
def code():
    return uuid.uuid4().hex[:8]


def rows(done):
    assert done.returncode == 0, done.stderr
    return [line.split("\t") for line in done.stdout.splitlines()]


def test_a_team_is_named_in_any_case_or_by_its_id(hopline, team):
    hopline("shorten", E + "a", "--team", team["name"].upper())
    hopline("shorten", "--team", team["id"], typed=f"{E}b\n")
    hopline("import", "-", "--team", team["name"], typed=f"{E}c\n")
    hopline("shorten", E + "own")
    assert [[row[4], *row[7:]] for row in rows(hopline("list"))] == [
        [E + "own", "", team["email"]],
        *([E + path, team["name"], team["email"]] for path in "cba"),
    ]
    assert len(rows(hopline("list", "--team", "personal"))) == 1
    exported = hopline("export", "--team", team["name"], "--format", "jsonl").stdout
    assert [json.loads(line)["team"] for line in exported.splitlines()] == [team["name"]] * 3


def test_an_unknown_team_stops_the_command_and_no_output_has_teams_without_one(hopline):
    done = hopline("shorten", E, "--team", "")
    assert (done.returncode, "none of your teams" in done.stderr) == (1, True)
    hopline("shorten", E + "own")
    assert list(map(len, rows(hopline("list")))) == [7]


def test_a_manager_moves_a_link_and_gives_it_to_a_member(hopline, server, team, code):
    fields = {"email": f"{code}@example.com", "name": "Bo", "password": "a long password"}
    bo = server.api.post("/users", json=fields).json()
    hopline("shorten", E, "--code", code)
    assert team["name"] in hopline("edit", code, "--team", team["name"]).stdout
    assert "no member of your teams" in hopline("edit", code, "--owner", bo["email"]).stderr
    server.api.put(f"{team['members']}/{bo['id']}", json={"role": "editor"})
    assert bo["email"] in hopline("edit", code, "--owner", bo["email"]).stdout
    assert server.api.get(f"/links/{code}").json()["owner"] == bo["id"]


def test_a_terminal_shows_the_team_and_the_trash_with_ids(hopline, on_terminal, team, code):
    link = json.loads(hopline("shorten", E, "--code", code, "--team", team["id"], "--json").stdout)
    hopline("delete", code)
    with on_terminal("list", "--deleted", columns=200) as terminal:
        assert terminal.finish() == 0
    headings, row = (line.split() for line in terminal.text.splitlines())
    assert headings[:6] == ["LINK", "CLICKS", "ID", "DELETED", "TEAM", "OWNER"]
    assert (row[2], row[6]) == (link["id"], team["email"])


def test_a_pipe_gets_a_deleted_links_id_and_time_in_place_of_its_state(hopline, server, code):
    hopline("shorten", E, "--code", code)
    hopline("delete", code)
    [link] = server.api.get("/links", params={"deleted": True, "q": code}).json()["items"]
    [row] = rows(hopline("list", "--deleted"))
    assert row[2:5] == [link["id"], link["deleted_at"], E]


def test_a_deleted_link_is_restored_and_an_id_picks_an_earlier_one(hopline, server, code):
    first = json.loads(hopline("shorten", E + "first", "--code", code, "--json").stdout)
    hopline("delete", code)
    done = hopline("undelete", "unknown", first["short_url"])
    assert (done.returncode, done.stdout) == (1, first["short_url"] + "\n")
    assert done.stderr == "hopline: unknown: The trash has no link with this code.\n"
    hopline("delete", code)
    hopline("shorten", E + "second", "--code", code)
    assert hopline("delete", "--erase", "--yes", code, "--id", first["id"]).returncode == 0
    assert server.api.get(f"/links/{code}").json()["url"] == E + "second"
    assert rows(hopline("list", "--deleted")) == []


def test_a_script_erases_only_with_yes(hopline, server, code):
    hopline("shorten", E, "--code", code)
    assert hopline("delete", "--erase", code).returncode == 2
    assert server.api.get(f"/links/{code}").status_code == 200
    assert hopline("delete", "--erase", "--yes", code).returncode == 0
    assert server.api.post(f"/links/{code}/restore").status_code == 404


@pytest.mark.parametrize(("keys", "status", "restoring"), [("y\n", 0, 404), ("\n", 1, 200)])
def test_a_terminal_is_asked_before_a_link_in_the_trash_is_erased(
    hopline, on_terminal, server, code, keys, status, restoring
):
    hopline("shorten", E, "--code", code)
    server.api.delete(f"/links/{code}")
    with on_terminal("delete", "--erase", code) as terminal:
        terminal.wait_for("cannot be undone")
        terminal.type(keys)
        assert terminal.finish() == status
    assert server.api.post(f"/links/{code}/restore").status_code == restoring


def test_an_erasure_without_a_server_also_removes_the_clicks_from_the_files(tmp_path):
    def files_with(text):
        return [
            each for each in tmp_path.rglob("*") if each.is_file() and text in each.read_bytes()
        ]

    with Server(tmp_path) as server:
        link = server.api.post("/links", json={"url": E, "code": "offer"}).json()
        click = {"id": "1", "code": "offer", "time": link["created_at"]}
        click["referer"] = "https://telltale.example/"
        assert server.api.post("/clicks", json={"clicks": [click]}).json()["added"] == 1
    assert files_with(b"telltale.example")
    done = run("delete", "--erase", "--yes", "offer", cwd=tmp_path)
    assert (done.returncode, done.stderr, files_with(b"telltale.example")) == (0, "", [])
