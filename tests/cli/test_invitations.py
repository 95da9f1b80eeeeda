"""The `user` commands for arriving and leaving."""

import json

import httpx

from tests.support.processes import Server, run


def test_a_user_is_invited_reset_and_handed_over(tmp_path):
    def user(*arguments):
        done = run("user", *arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def status_of(url):
        return httpx.get(url, trust_env=False, verify=False).status_code

    with Server(tmp_path) as server:
        team = server.api.post("/teams", json={"name": "Spring"}).json()["id"]
        url = user("invite", "li@example.com", "--team", "spring", "--team-role", "viewer")
        [listed] = json.loads(user("invitations", "--team", "Spring", "--json"))
        assert (listed["team"], listed["team_role"], status_of(url)) == (team, "viewer", 200)
        assert "li@example.com" in user("invitations")
        user("revoke-invitation", listed["id"])
        assert status_of(url) == 404

        leaver = json.loads(user("add", "ana@example.com", "--no-password", "--json"))
        assert status_of(user("reset-password", "ana@example.com")) == 200
        user("unlink", "ana@example.com")
        server.api.post("/links", json={"url": "https://example.com/", "code": "a"})
        server.api.patch("/links/a", json={"owner": leaver["id"]}).raise_for_status()
        user("delete", "ana@example.com")
        moved = user("hand-over", leaver["id"], "--team", "Spring", "--json")
        assert (json.loads(moved), server.api.get("/links/a").json()["team"]) == (
            {"links": 1},
            team,
        )
        assert user("hand-over", leaver["id"], "--team", "Spring").split() == ["LINKS", "0"]
