import asyncio
import json
import sqlite3
import subprocess
from contextlib import closing

import pytest

from hopline.auth.models import OPERATOR
from hopline.campaigns.store import Recipients
from hopline.core.errors import UnavailableError
from hopline.links.service.create import CreationQuota
from tests.support.campaigns import RESULTS, URL, code_in, customers
from tests.support.clicks import import_clicks

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("small_steps")]

PRIVATE = "id,name\n1,Wang Xiaoming\n2,Li Xiaohong,one cell too many\n3,Zhao Xiaogang\n"


def failing_after(steps, monkeypatch):
    """Make the store fail once, after the links of a step are written and before its rows are."""
    add, calls = Recipients.add, []

    def failing(*arguments):
        calls.append(1)
        if len(calls) == steps + 1:
            raise UnavailableError("The links database is unavailable. Try again shortly.")
        add(*arguments)

    monkeypatch.setattr(Recipients, "add", failing)


def tables_with(text, installation):
    with closing(sqlite3.connect(installation.data / "links.db")) as database:
        return {line.split('"')[1] for line in database.iterdump() if text in line}


@pytest.mark.parametrize("settings", [{"code_strategy": "sequential", "code_length": 2}])
async def test_every_row_gets_an_unguessable_link_of_its_own(campaigns, api):
    plain = (await api.post("/links", json={"url": "https://shop.example/"})).json()
    campaign = await campaigns.create(customers(10), url="https://shop.example/")
    _, *rows = await campaigns.sheet(campaign)
    codes = list(map(code_in, rows))
    assert (campaign["links"], len({code[:4] for code in codes})) == (10, 10)
    assert {len(code) for code in codes} == {7}
    assert [link["code"] for link in await campaigns.links(campaign)] == codes
    assert (await api.post("/links", json={"url": "https://shop.example/"})).json() == plain


async def test_a_code_that_is_taken_is_drawn_again_within_the_step(campaigns, monkeypatch):
    codes = iter(["aaaaaaa", "aaaaaaa", "bbbbbbb", "aaaaaaa", "ccccccc"])
    monkeypatch.setattr("hopline.links.codegen.numberings.Alphabet.draw", lambda *_: next(codes))
    _, *rows = await campaigns.sheet(await campaigns.create(customers(3)))
    assert list(map(code_in, rows)) == ["aaaaaaa", "ccccccc", "bbbbbbb"]


async def test_the_links_get_the_campaigns_options(campaigns, api):
    await api.post("/domains", json={"host": "go.example"})
    options = {"domain": "go.example", "tag": ["sms", "q2"], "track_conversions": True}
    campaign = await campaigns.create(customers(1), id_column="id", **options)
    [link] = await campaigns.links(campaign)
    expected = {"domain": "go.example", "tags": ["sms", "q2"], "track_conversions": True}
    assert link.items() >= (expected | {"external_id": "0000"}).items()
    assert campaign.items() >= expected.items()
    assert (await campaigns.sheet(campaign))[1][2] == link["short_url"]


async def test_the_sheet_says_who_clicked_and_who_ordered(campaigns, api, admin, edge):
    campaign = await campaigns.create(customers(7), track_conversions=True)
    codes = [code_in(row) for row in (await campaigns.sheet(campaign))[1:]]
    times = ["2026-02-02T10:00:00Z", "2026-02-01T09:30:00Z"]
    await import_clicks(api, *({"code": codes[1], "time": time} for time in times))
    await import_clicks(api, {"code": codes[2], "user_agent": "Googlebot/2.1"})
    await edge.caught_up()
    click_id = (await edge.visit(f"/{codes[6]}")).location.partition("hl_click=")[2]
    order = {"click_id": click_id, "name": "order", "external_id": "1"}
    (await api.post("/conversions", json=order)).raise_for_status()
    await edge.hand_over(admin)
    admin.worker.run_inline()
    _, first, second = await campaigns.sheet(campaign, clicked=True, tz="Asia/Shanghai")
    assert (first[0], first[3:]) == ("0001", ["2", "2026-02-01T17:30:00+08:00", "0"])
    assert (second[0], second[3], second[5]) == ("0006", "1", "1")
    _, *others = await campaigns.sheet(campaign, clicked=False)
    assert [(int(row[0]), *row[3:]) for row in others] == [
        (n, "0", "", "0") for n in (0, 2, 3, 4, 5)
    ]
    shown = (await api.get(f"/campaigns/{campaign['id']}")).json()
    assert (shown["links"], shown["clicked"], shown["converted"]) == (7, 2, 1)


async def test_the_same_name_and_file_again_adds_nothing_even_at_once(campaigns):
    first, second = await asyncio.gather(*(campaigns.send(customers(10)) for _ in range(2)))
    third = await campaigns.send(customers(10), name=" SPRING ")
    assert sorted(each.status_code for each in (first, second, third)) == [200, 200, 201]
    answers = [each.json() for each in (first, second, third)]
    assert {(each["id"], each["links"]) for each in answers} == {(answers[0]["id"], 10)}
    assert sum(each["added"] for each in answers) == len(await campaigns.links(answers[0])) == 10


@pytest.mark.parametrize(
    ("rows", "query", "reason"),
    [(3, {}, "another file"), (2, {"url": f"{URL}&x"}, "another target"), (2, {"tag": "a"}, "opt")],
)
async def test_the_same_name_for_something_else_is_a_conflict(campaigns, rows, query, reason):
    await campaigns.create(customers(2))
    refused = await campaigns.send(customers(rows), **query)
    assert (refused.status_code, refused.json()["code"]) == (409, "campaign_taken")
    assert reason in refused.json()["detail"]


async def test_a_run_that_failed_resumes_and_no_row_gets_a_second_link(campaigns, api, monkeypatch):
    failing_after(2, monkeypatch)
    assert (await campaigns.send(customers(10))).status_code == 503
    [stopped] = (await api.get("/campaigns")).json()["items"]
    before = await campaigns.links(stopped)
    assert (stopped["state"], stopped["links"], len(before)) == ("stopped", 6, 6)
    assert (await campaigns.download(stopped)).json()["code"] == "unfinished"
    resumed = (await campaigns.send(customers(10))).json()
    assert (resumed["state"], resumed["links"], resumed["added"]) == ("finished", 10, 4)
    links = await campaigns.links(resumed)
    assert links[:6] == before
    assert [(link["url"][-4:], link["short_url"]) for link in links] == [
        (row[0], row[2]) for row in (await campaigns.sheet(resumed))[1:]
    ]


async def test_a_run_does_not_bring_back_recipients_that_were_forgotten(
    campaigns, api, monkeypatch, installation
):
    failing_after(1, monkeypatch)
    await campaigns.send(customers(10))
    (await api.delete("/campaigns/1/sheet")).raise_for_status()
    assert (await campaigns.send(customers(10))).status_code == 409
    assert not tables_with("Customer", installation)


async def test_a_third_upload_at_once_is_told_to_wait(campaigns, admin):
    uploads = admin.services.campaign_creator.uploads
    with uploads.upload(OPERATOR), uploads.upload(OPERATOR):
        refused = await campaigns.send(customers(1))
    assert refused.status_code == 503
    assert refused.json()["detail"].startswith("Other files are still being processed.")
    await campaigns.create(customers(1))


async def test_progress_and_bad_rows_can_be_streamed(api):
    query, lines = {"name": "a", "url": URL}, {"Accept": "application/x-ndjson"}
    response = await api.post("/campaigns", content=PRIVATE + "4,x", params=query, headers=lines)
    events = list(map(json.loads, response.text.splitlines()))
    assert [each["bad_row"]["line"] for each in events if "bad_row" in each] == [3]
    assert [each["progress"]["links"] for each in events if "progress" in each] == [2, 3, 3]
    assert events[-1]["summary"]["state"] == "finished"


@pytest.mark.parametrize("settings", [{"create_rate": 1}])
async def test_the_rate_limit_paces_a_campaign(campaigns, staff, clock, monkeypatch):
    async def sleep(seconds):
        clock.now += seconds

    monkeypatch.setattr("hopline.links.service.create.sleep", sleep)
    member, began = await staff.join("member"), clock()
    assert (await campaigns.create(customers(10), by=member))["links"] == 10
    assert 8 <= clock() - began <= 10


async def test_recipients_are_in_one_table_until_they_are_forgotten(
    campaigns, api, installation, caplog
):
    caplog.set_level("DEBUG", "hopline")
    campaign = await campaigns.create(PRIVATE)
    before = await campaigns.sheet(campaign)
    await import_clicks(api, {"code": code_in(before[1])})
    assert tables_with("Xiao", installation) == {"recipients"}
    for _ in range(2):
        assert (await api.delete(f"/campaigns/{campaign['id']}/sheet")).status_code == 204
    assert (tables_with("Xiao", installation), "Xiao" in caplog.text) == (set(), False)
    header, *rows = await campaigns.sheet(campaign)
    assert header == RESULTS
    assert [row[:2] for row in rows] == [[before[1][2], "1"], ["", ""], [before[3][2], "0"]]
    assert (await campaigns.send(PRIVATE)).json()["added"] == 0
    assert not tables_with("Xiao", installation)
    entries = (await api.get("/audit", params={"kind": "campaign"})).json()["items"]
    assert [(each["action"], *each["changes"]) for each in entries] == [
        ("edit", "forgotten_at"),
        ("create", "name", "url"),
    ]


@pytest.mark.parametrize("path", ["/campaigns/1/sheet", "/campaigns/1"])
async def test_no_file_keeps_the_bytes_of_dropped_recipients(campaigns, api, installation, path):
    def is_on_disk():
        files = (file for file in installation.data.rglob("*") if file.is_file())
        # Closing a file here would release the locks that SQLite has on it in this process.
        return subprocess.run(["grep", "-q", "Xiao", *files], check=False).returncode == 0

    await campaigns.create(PRIVATE)
    assert is_on_disk()
    (await api.delete(path)).raise_for_status()
    assert not is_on_disk()


async def test_a_deleted_link_leaves_its_row_and_an_erased_one_takes_it(
    campaigns, api, installation
):
    campaign = await campaigns.create(PRIVATE)
    _, wang, li, zhao = await campaigns.sheet(campaign)
    await api.delete(f"/links/{code_in(wang)}", params={"erase": True})
    await api.delete(f"/links/{code_in(zhao)}")
    assert (await campaigns.sheet(campaign))[1:] == [li, [*zhao[:2], "", "", "", ""]]
    assert (await campaigns.send(PRIVATE)).json()["links"] == 1
    assert not tables_with("Wang", installation)
    await api.post(f"/links/{code_in(zhao)}/restore")
    assert (await campaigns.sheet(campaign))[2] == zhao


async def test_deleting_a_campaign_keeps_its_links_and_frees_its_name(campaigns, api, installation):
    campaign, other = (
        await campaigns.create(customers(9)),
        await campaigns.create(PRIVATE, name="b"),
    )
    links, others_sheet = await campaigns.links(campaign), await campaigns.sheet(other)
    assert (await api.delete(f"/campaigns/{campaign['id']}")).status_code == 204
    assert (await campaigns.download(campaign)).status_code == 404
    assert not tables_with("Customer", installation)
    assert (await campaigns.links(campaign), await campaigns.sheet(other)) == (links, others_sheet)
    assert (await campaigns.create(customers(1)))["id"] != campaign["id"]


async def test_a_personal_campaign_is_hidden_from_others_who_may_use_its_name(campaigns, staff):
    owner, stranger = await staff.join("member"), await staff.join("member")
    campaign = await campaigns.create(PRIVATE, by=owner)
    path = f"/campaigns/{campaign['id']}"
    for method in ("GET", "DELETE"):
        assert {await stranger.status(method, path + end) for end in ("", "/sheet")} == {404}
    own = await campaigns.create(customers(1), by=stranger)
    assert [each["id"] for each in (await stranger("GET", "/campaigns")).json()["items"]] == [
        own["id"]
    ]
    writer = await owner.make_key(permissions=["links:write"])
    assert (await campaigns.download(campaign, by=writer)).status_code == 403


async def test_a_teams_campaign_is_governed_by_the_team(campaigns, api, staff, team_with):
    editor, viewer = await staff.join("member"), await staff.join()
    team, other_team = await team_with("Sales", editor=editor, viewer=viewer), await team_with("HR")
    assert (await campaigns.send(PRIVATE, by=viewer, team=team)).status_code == 403
    assert (await campaigns.send(PRIVATE, by=editor, team=other_team)).status_code == 422
    campaign = await campaigns.create(PRIVATE, by=editor, team=team)
    assert await viewer.status("DELETE", f"/campaigns/{campaign['id']}/sheet") == 403
    moved = (await campaigns.sheet(campaign, by=viewer))[1]
    await import_clicks(api, {"code": code_in(moved)})
    await api.patch(f"/links/{code_in(moved)}", json={"team": other_team})
    assert (await campaigns.sheet(campaign, by=viewer))[1] == [*moved[:2], "", "", "", ""]
    assert len(await campaigns.sheet(campaign, by=viewer, clicked=True)) == 1
    assert (await viewer("GET", f"/campaigns/{campaign['id']}")).json()["clicked"] == 0
    await api.delete(f"/teams/{team}/members/{editor.user['id']}")
    assert (await campaigns.download(campaign, by=editor)).status_code == 404


@pytest.mark.parametrize("loss", ["team", "role", "key"])
async def test_a_run_stops_when_its_sender_loses_access_and_another_editor_resumes_it(
    campaigns, api, staff, team_with, monkeypatch, loss
):
    sender, colleague = await staff.join("member"), await staff.join("member")
    team = await team_with("Sales", editor=sender, manager=colleague)
    membership = f"/teams/{team}/members/{sender.user['id']}"
    losses = {
        "team": lambda: api.delete(membership),
        "role": lambda: api.put(membership, json={"role": "viewer"}),
        "key": lambda: api.delete(f"/keys/{sender.key['id']}"),
    }
    pace, steps = CreationQuota.pace, []

    async def losing_access(*arguments):
        steps.append(1)
        if len(steps) == 2:
            (await losses[loss]()).raise_for_status()
        await pace(*arguments)

    monkeypatch.setattr(CreationQuota, "pace", losing_access)
    assert (await campaigns.send(customers(10), by=sender, team=team)).status_code == 403
    [stopped] = (await api.get("/campaigns")).json()["items"]
    assert (stopped["state"], len(await campaigns.links(stopped))) == ("stopped", 3)
    resumed = (await campaigns.send(customers(10), by=colleague, team=team)).json()
    assert (resumed["state"], resumed["added"]) == ("finished", 7)


async def test_a_team_cannot_be_deleted_while_it_has_a_campaign(campaigns, api, team_with):
    team = await team_with("Sales")
    campaign = await campaigns.create(customers(1), team=team)
    await api.delete(f"/links/{code_in((await campaigns.sheet(campaign))[1])}")
    assert "campaigns" in (await api.delete(f"/teams/{team}")).json()["detail"]
    await api.delete(f"/campaigns/{campaign['id']}")
    assert (await api.delete(f"/teams/{team}")).status_code == 204


@pytest.mark.parametrize("to_team", [False, True])
async def test_a_hand_over_moves_campaigns_and_keeps_their_names_apart(
    campaigns, api, staff, team_with, to_team
):
    leaver, heir = await staff.join("member"), await staff.join("member")
    team = await team_with("Sales", editor=heir) if to_team else ""
    campaign = await campaigns.create(PRIVATE, by=leaver)
    await campaigns.create(customers(1), by=heir, team=team)
    sheet = await campaigns.sheet(campaign, by=leaver)
    for _ in range(2):
        to = {"team": team} if to_team else {"owner": heir.user["id"]}
        (await api.post(f"{leaver.path}/hand-over", json=to)).raise_for_status()
    assert await campaigns.sheet(campaign, by=heir) == sheet
    assert (await campaigns.download(campaign, by=leaver)).status_code == 404
    names = [each["name"] for each in (await heir("GET", "/campaigns")).json()["items"]]
    assert names == ["spring", "spring (2)"]
