"""Importing YOURLS's links together with their clicks."""

import pytest

from hopline.transfers.service import click_log
from tests.support.click_stores import engine, settings  # noqa: F401 - fixtures
from tests.support.link_files import SAMPLES

pytestmark = pytest.mark.anyio

E = "https://example.com"
DUMP = (SAMPLES / "yourls-mariadb.sql").read_text()
LOG = "click_id,click_time,shorturl\n9,2024-08-01 10:00:00,spring\n10,2024-08-01 10:00:00,gone"


@pytest.fixture
def totals(admin, stored):
    async def totals():
        """Return each link's `clicks`, and the part of them that has no single clicks."""
        admin.worker.click_jobs.finish()
        links = await stored()
        return {code: (each["clicks"], each["imported_clicks"]) for code, each in links.items()}

    return totals


def clicks(summary):
    return tuple(summary["clicks"][name] for name in ("added", "existing", "skipped"))


@pytest.mark.parametrize(("engine", "clicks_per_step"), [("duckdb", 2), ("clickhouse", 1000)])
async def test_the_log_and_the_totals_count_once_however_often_they_are_imported(
    api, send, totals, monkeypatch, clicks_per_step
):
    monkeypatch.setattr(click_log, "CLICKS_PER_STEP", clicks_per_step)
    assert (clicks(await send(DUMP, dry_run=True)), await totals()) == ((4, 0, 1), {})
    first, again = await send(DUMP), await send(DUMP, local_tz="Asia/Shanghai")
    assert (first["added"], first["refused"], first["percent"]) == (3, 0, 100)
    assert (clicks(first), clicks(again), again["existing"]) == ((4, 0, 1), (0, 4, 1), 3)
    assert await totals() == {"spring": (5, 2), "007": (1, 0), "Spring": (0, 0)}
    listed = (await api.get("/links/spring/clicks")).json()["items"]
    assert [(each["time"], each["country"], each["referrer"]) for each in listed][:2] == [
        ("2025-01-01T08:00:00Z", "DE", "t.co"),
        ("2024-06-22T23:30:00Z", "CN", ""),
    ]


async def test_a_later_dump_adds_its_new_clicks_and_reports_none_as_left_out(send, totals):
    def dump(count):
        log = ",".join(f"({n + 1},'2024-01-01 00:00:00','a')" for n in range(count))
        return (
            f"INSERT INTO url (keyword,url,clicks) VALUES ('a','{E}',{count});"
            f"INSERT INTO log (click_id,click_time,shorturl) VALUES {log};"
        )

    await send(dump(1))
    later = await send(dump(3))
    assert [note["code"] for note in later["notes"]] == ["click_zone"]
    assert await totals() == {"a": (3, 0)}


async def test_a_refused_link_is_named_by_its_keyword_since_a_line_has_thousands(send):
    text = f"INSERT INTO url (keyword,url,clicks) VALUES ('a','{E}',0),('b','javascript:x',0);"
    [row] = (await send(text))["bad_rows"]
    assert (row["line"], row["item"], row["keyword"]) == (1, 2, "b")


async def test_the_whole_dump_finishes_what_a_cut_off_one_began(send, totals):
    cut = await send(DUMP[: DUMP.index("/open?token")])
    assert (cut["added"], cut["clicks"]["added"], "cut off" in cut["error"]["detail"]) == (
        2,
        1,
        True,
    )
    whole = await send(DUMP)
    assert (whole["added"], clicks(whole)) == (1, (3, 1, 1))
    assert await totals() == {"spring": (5, 2), "007": (1, 0), "Spring": (0, 0)}


@pytest.mark.parametrize("end", ["-- Table structure for table `go_url`", "-- Dump completed"])
async def test_no_click_goes_to_another_link_that_has_its_code(api, send, totals, end):
    for code in ("spring", "gone"):
        await api.post("/links", json={"url": f"{E}/mine", "code": code})
    summary = await send(DUMP[: DUMP.index(end)])
    assert "cut off" in summary["error"]["detail"]
    assert await totals() == await totals() | {"spring": (0, 0), "gone": (0, 0)}


async def test_a_member_gets_links_and_totals_and_an_administrator_can_add_the_log(
    send, staff, totals
):
    member = await staff.join("member")
    summary = await send(DUMP, member)
    assert (summary["added"], clicks(summary)) == (3, (0, 0, 5))
    assert "no_clicks" in [note["code"] for note in summary["notes"]]
    await send(LOG, member, status=403)
    assert (await totals())["spring"] == (5, 5)
    assert clicks(await send(DUMP)) == (4, 0, 1)
    assert (await totals())["spring"] == (5, 2)


async def test_a_log_alone_adds_clicks_to_the_links_that_are_here(send, totals):
    await send(f"keyword,url,clicks\nspring,{E},5")
    summaries = [await send(LOG, dry_run=True), await send(LOG), await send(LOG)]
    assert list(map(clicks, summaries)) == [(1, 0, 1), (1, 0, 1), (0, 1, 1)]
    dumped = "INSERT INTO yourls_log VALUES (9,'2024-08-01 10:00:00','spring','','x','','');"
    assert clicks(await send(dumped)) == (0, 1, 0)
    assert await totals() == {"spring": (5, 4)}
