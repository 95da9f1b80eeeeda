"""`hopline team`, and `hopline key add --team`."""

import json
import uuid

from tests.support.processes import run


def test_a_team_is_set_up_and_taken_down_by_name(server, folder, member, hopline):
    def operator(*arguments):
        return run(*arguments, cwd=folder)

    name = f"市场 {uuid.uuid4().hex[:6]}"
    [own_key] = json.loads(hopline("key", "list", "--json").stdout)
    email = server.api.get(f"/users/{own_key['user_id']}").json()["email"]
    team = json.loads(operator("team", "add", name, "--json").stdout)
    assert operator("team", "set-member", name.upper(), email, "--role", "manager").returncode == 0
    assert email in hopline("team", "members", name).stdout
    assert (
        json.loads(hopline("key", "add", "a", "--team", name, "--json").stdout)["team"]
        == team["id"]
    )
    assert "not in the team" in hopline("team", "remove-member", name, "x@example.com").stderr
    assert hopline("team", "remove-member", name, email).returncode == 0
    assert json.loads(hopline("team", "list", "--json").stdout) == []
    assert operator("team", "rename", team["id"], f"{name} old").returncode == 0
    assert operator("team", "delete", f"{name} old").returncode == 0
    assert server.api.get(f"/teams/{team['id']}").status_code == 404
