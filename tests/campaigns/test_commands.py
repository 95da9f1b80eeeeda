import json
import subprocess

import openpyxl

from tests.support.campaigns import RESULTS, URL, code_in, customers, rows_in
from tests.support.processes import HOPLINE, KEY, Server, environment, run
from tests.support.waiting import PATIENCE, eventually

CREATE = ("campaign", "create", "list.csv", "--name", "春季", "--url", URL)


def test_a_sheet_goes_in_and_comes_back_with_no_server(tmp_path):
    def hopline(*arguments):
        return run(*arguments, cwd=tmp_path, data=tmp_path / "data")

    (tmp_path / "list.csv").write_text(customers(2) + "3,too,many\n")
    created = hopline(*CREATE, "--id-column", "id")
    assert (created.returncode, "line 4: The row has 3 cells" in created.stderr) == (1, True)
    assert created.stdout == "春季 (id 1): 2 links, 2 of them new, 1 rows refused\n"
    header, *rows = rows_in(hopline("campaign", "sheet", "春季", "--unclicked").stdout)
    assert (header, [row[0] for row in rows]) == (["id", "name", *RESULTS], ["0000", "0001"])
    assert hopline("campaign", "sheet", "1", "--output", "out.xlsx").returncode == 0
    assert openpyxl.load_workbook(tmp_path / "out.xlsx").active["C2"].value == rows[0][2]
    assert hopline("campaign", "sheet", "1", "--output", "out.xls").returncode == 2
    assert "cannot write" in hopline("campaign", "sheet", "1", "--output", "no/out.csv").stderr
    assert "0 (0.0%)" in hopline("campaign", "show", "春季").stdout
    assert hopline("campaign", "forget", "春季").returncode == 0
    assert json.loads(hopline("campaign", "list", "--json").stdout)[0]["columns"] is None
    assert hopline("campaign", "delete", "春季").returncode == 0
    assert "no campaign is named" in hopline("campaign", "show", "春季").stderr


def test_a_campaign_resumes_after_its_server_was_killed(tmp_path):
    (tmp_path / "list.csv").write_text(customers(900))
    with Server(tmp_path, create_rate=10) as server:
        variables = environment(url=server.admin_url, key=KEY)
        options = {"cwd": tmp_path, "env": variables, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen([*HOPLINE, *CREATE], **options) as command:
            given = eventually(lambda: server.api.get("/links").json()["items"])
            server.kill()
            assert "safe to run again" in command.communicate(timeout=PATIENCE)[1]
    resumed = json.loads(run(*CREATE, "--json", cwd=tmp_path, data=server.data).stdout)
    assert resumed["links"] == 900 > resumed["added"]
    _, *rows = rows_in(run("campaign", "sheet", "1", cwd=tmp_path, data=server.data).stdout)
    exported = run("export", "--format", "jsonl", cwd=tmp_path, data=server.data).stdout
    links = [json.loads(line) for line in exported.splitlines()]
    pairs = sorted((link["url"][-4:], link["code"]) for link in links)
    assert pairs == [(row[0], code_in(row)) for row in rows]
    assert {link["code"] for link in given} <= {code for _, code in pairs}
