"""`hopline stats --team` reports on one team's links."""

import json
import uuid

from tests.support.processes import run


def test_a_report_keeps_to_the_team_that_is_named(server, folder):
    team = server.api.post("/teams", json={"name": f"Print {uuid.uuid4().hex}"}).json()
    links = server.create(team=team["id"]), server.create()
    clicks = [{"id": "1", "code": link["code"], "time": link["created_at"]} for link in links]
    assert server.api.post("/clicks", json={"clicks": clicks}).json()["added"] == 2
    report = json.loads(run("stats", "--team", team["name"], "--json", cwd=folder).stdout)
    assert [link["code"] for link in report["top_links"]] == [links[0]["code"]]
    refused = run("stats", links[0]["code"], "--team", team["name"], cwd=folder)
    assert (refused.returncode, "--team cannot go with a code" in refused.stderr) == (2, True)
