import csv
import io
import json
import re

import pytest

from tests.support.console import fields_of, text_of
from tests.support.link_files import SAMPLES
from tests.transfers.test_views import send as send_form

pytestmark = pytest.mark.anyio

E = "https://example.com"
HEADER = "code,url,domain_root_url,team\n"  # enough to be recognised as Hopline's export


@pytest.fixture
def teams_of(stored):
    async def by_code():
        return {code: link["team"] for code, link in (await stored()).items()}

    return by_code


def errors(summary):
    return [row["error"]["code"] for row in summary["bad_rows"]]


def notes(summary):
    return [note["code"] for note in summary["notes"]]


async def exported(holder, query=""):
    answer = (await holder("GET", f"/exports?{query}")).raise_for_status()
    return {row["code"]: row["team"] for row in csv.DictReader(io.StringIO(answer.text))}


async def test_an_export_has_what_the_caller_sees_of_the_team_that_is_asked_for(
    api, staff, team_with
):
    ann, bo = await staff.join("member"), await staff.join("member")
    sales, hr = await team_with("Sales", editor=ann), await team_with("HR", editor=bo)
    await ann.shorten("own")
    await ann.shorten("shared", team=sales)
    await bo.shorten("hidden", team=hr)
    assert await exported(ann) == {"own": "", "shared": "Sales"}
    assert await exported(ann, f"team={sales}") == {"shared": "Sales"}
    assert await exported(ann, "team=personal") == {"own": ""}
    assert await exported(ann, f"team={hr}") == await exported(ann, "team=99") == {}
    assert await ann.status("GET", "/exports?team=Sales") == 422
    assert await exported(await ann.make_key(team=sales)) == {"shared": "Sales"}
    await api.delete(f"/teams/{sales}/members/{ann.user['id']}")
    assert await exported(ann) == {"own": ""}


@pytest.mark.parametrize("form", ["csv", "jsonl"])
async def test_teams_reach_another_installation_by_name_and_an_unknown_one_waits(
    form, api, elsewhere, team_with, send
):
    names = ["=Sales; EU", "none", "市场部", "'3-4"]
    for name in names:
        await api.post("/links", json={"url": E, "team": await team_with(name)})
    await api.post("/links", json={"url": E})
    file = (await api.get("/exports", params={"format": form})).content
    again = await send(file)
    assert (again["existing"], again["notes"]) == (5, [])

    for name in ("Other", "Another"):  # They have the ids that the file's teams had.
        await elsewhere.post("/teams", json={"name": name})
    first = (await elsewhere.post("/imports", content=file)).json()
    assert (first["added"], errors(first)) == (1, ["unknown_team"] * 4)
    ids = [(await elsewhere.post("/teams", json={"name": name})).json()["id"] for name in names]
    second = (await elsewhere.post("/imports", content=file)).json()
    assert (second["added"], second["existing"], second["refused"]) == (4, 1, 0)
    there = (await elsewhere.get("/exports", params={"format": form})).content
    assert sorted(there.splitlines()) == sorted(file.splitlines())
    assert (await elsewhere.post("/links", json={"url": E, "team": ids[0]})).status_code == 200


@pytest.mark.parametrize(
    "file",
    [
        f"url,Team\n{E}/a,Sales\n{E}/b,HR",
        f"code,url,code_origin,team\na,{E},custom,Sales\nb,{E},custom,HR",
        json.dumps([{"url": f"{E}/a", "team": "Sales"}, {"url": f"{E}/b", "team": {"id": 1}}]),
    ],
    ids=["a sheet", "an export of 0.1.0 with a column added", "JSON"],
)
async def test_a_column_called_team_in_any_other_file_shares_nothing(
    file, team_with, send, teams_of
):
    await team_with("Sales")
    summary = await send(file)
    assert (summary["added"], notes(summary)) == (2, ["unread_columns"])
    assert set((await teams_of()).values()) == {None}


async def test_a_sheet_can_name_teams_in_a_column_of_its_own(team_with, send, teams_of):
    sales = await team_with("Sales")
    await send(f"code,url,Hopline team\na,{E}, sales \nb,{E},")
    assert await teams_of() == {"a": sales, "b": None}


async def test_an_export_of_the_first_release_goes_to_the_chosen_team(team_with, send, teams_of):
    sales = await team_with("Sales")
    await send((SAMPLES / "hopline-0.1.0.csv").read_bytes(), team=sales)
    assert set((await teams_of()).values()) == {sales}


async def test_the_chosen_team_takes_only_the_rows_that_name_none(team_with, send, teams_of):
    sales, hr = await team_with("Sales"), await team_with("HR")
    file = f"{HEADER}a,{E},,HR\nb,{E},,\nc,{E},,Gone"
    rehearsed, summary = await send(file, team=sales, dry_run=True), await send(file, team=sales)
    assert rehearsed == summary | {"dry_run": True}
    assert (errors(summary), notes(summary)) == (
        ["unknown_team"],
        ["unknown_teams", "own_teams", "shared"],
    )
    assert await teams_of() == {"a": hr, "b": sales}
    assert notes(await send(file)) == ["unknown_teams", "not_moved"]
    assert await teams_of() == {"a": hr, "b": sales}


@pytest.mark.parametrize("is_key", [False, True], ids=["an editor without a role", "a team's key"])
async def test_whoever_has_only_a_team_imports_into_it(is_key, staff, team_with, send, teams_of):
    caller = await staff.join(*["admin"] * is_key)
    sales = await team_with("Sales", editor=caller)
    await team_with("HR")
    caller = await caller.make_key(team=sales) if is_key else caller
    assert (await send(f"code,url\na,{E}", caller))["added"] == 1
    file = f"{HEADER}b,{E},,Sales\nc,{E},,HR\nd,{E},,"
    assert [row["error"]["field"] for row in (await send(file, caller))["bad_rows"]] == ["team"] * 2
    assert await teams_of() == {"a": sales, "b": sales}
    await send(file, caller, team=sales)
    assert await teams_of() == dict.fromkeys("abd", sales)


async def test_nobody_imports_into_a_team_where_they_cannot_edit(staff, team_with, send, stored):
    ann = await staff.join("member")
    sales, hr = await team_with("Sales", viewer=ann), await team_with("HR")
    await send(E, ann, 403, team=sales)
    assert await send(E, ann, 422, team=hr) == await send(E, ann, 422, team="99")
    await send(E, None, 422, team="99", dry_run=True)
    summary = await send(f"{HEADER}a,{E},,Sales\nb,{E},,HR\nc,{E},,XY\nd,{E},,", ann)
    assert errors(summary) == ["forbidden", "unknown_team", "unknown_team"]
    _, theirs, nobodys = (row["error"]["detail"] for row in summary["bad_rows"])
    assert (theirs.replace("HR", "XY"), list(await stored())) == (nobodys, ["d"])


@pytest.mark.parametrize("dry_run", [False, True])
async def test_a_reserved_domain_refuses_only_its_rows(dry_run, api, staff, team_with, send):
    ann = await staff.join("member")
    sales = await team_with("Sales", editor=ann)
    (await api.post("/domains", json={"host": "go.example", "teams": [sales]})).raise_for_status()
    file = f"code,url,domain\na,{E},go.example\nb,{E},"
    summary = await send(file, ann, dry_run=dry_run)
    assert (summary["added"], errors(summary), "error" in summary) == (1, ["forbidden"], False)
    assert (await send(file, ann, team=sales, dry_run=dry_run))["refused"] == 0


async def test_a_row_without_a_code_is_found_again_only_in_its_team(team_with, send):
    places = ["personal", await team_with("Sales"), await team_with("HR")]
    assert [(await send(E, team=team))["added"] for team in places * 2] == [1, 1, 1, 0, 0, 0]


async def test_a_conflict_says_nothing_about_a_link_that_the_caller_has_left_behind(
    api, staff, team_with, send
):
    ann = await staff.join("member")
    sales = await team_with("Sales", editor=ann)
    for code in "abcd":
        await ann.shorten(code, E, team=sales)
    await api.delete("/links/c")
    await api.delete("/links/d?erase=true")
    file = f"code,url\na,{E}\nb,{E}/other\nc,{E}\nd,{E}"

    async def reasons(team):
        summary = await send(file, ann, team=team)
        return [re.sub("code '.' ", "", row["error"]["detail"]) for row in summary["bad_rows"]]

    deleted = "was deleted here. Restore it if it is still in the trash."
    assert await reasons(sales) == ["is taken by a link with another target.", deleted, deleted]
    await api.delete(f"/teams/{sales}/members/{ann.user['id']}")
    assert await reasons("personal") == ["is taken. Choose another."] * 4
    assert (await api.post("/links/c/restore")).status_code == 200


async def test_the_trash_is_not_exported_and_its_links_do_not_stand_in_for_new_ones(api, send):
    code = (await api.post("/links", json={"url": E})).json()["code"]
    await api.delete(f"/links/{code}")
    assert (await api.get("/exports?format=jsonl")).text == ""
    assert (await send(E))["added"] == 1


async def test_the_console_imports_into_a_team_and_exports_one(
    staff, team_with, console_of, teams_of
):
    ann = await staff.join()
    sales, hr = await team_with("Sales", editor=ann), await team_with("HR", viewer=ann)
    console = await console_of(ann)
    page = await console.get(f"/transfers?team={sales}")
    assert fields_of(page, "export")["team"] == [sales]
    assert "HR" not in page.text.partition('id="import"')[2].partition("</form>")[0]
    assert "Import finished" in text_of(await send_form(console, f"code,url\na,{E}", team=sales))
    assert await teams_of() == {"a": sales}
    files = [(await console.get(f"/transfers/export?team={each}")).text for each in (sales, hr)]
    assert [E in file for file in files] == [True, False]


async def test_the_console_shares_a_file_only_by_choice_and_names_teams_only_if_there_are_any(
    staff, team_with, console_of
):
    ann = await staff.join("member")
    console = await console_of(ann)
    assert "team" not in text_of(await console.get("/transfers")).lower()
    page = await console.get(f"/transfers?team={await team_with('Sales', editor=ann)}")
    assert fields_of(page, "import")["team"] == [""]
