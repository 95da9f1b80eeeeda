import asyncio
import re

import pytest

from hopline.campaigns import views
from hopline.campaigns.store import Recipients
from hopline.core.errors import UnavailableError
from hopline.links.service.create import CreationQuota
from tests.support.campaigns import URL, code_in, customers, rows_in
from tests.support.clicks import import_clicks
from tests.support.console import field_errors, fields_of, text_of
from tests.support.waiting import PATIENCE, soon

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("small_steps")]


@pytest.fixture(autouse=True)
def patient_form(monkeypatch):
    monkeypatch.setattr(views, "PATIENCE", PATIENCE)


async def upload(console, content, path="/campaigns/new", **fields):
    form = {"form_token": await console.form_token(), "name": "spring", "url": URL} | fields
    return await console.post(path, data=form, files={"file": ("list.csv", content.encode())})


async def test_a_preview_shows_the_rows_as_they_will_be_and_stores_nothing(console, api):
    page = await upload(console, "id,name\n007,<b>Li</b>\n8,a,b\n", "/campaigns/preview")
    assert "https://shop.example/sale?c=007 007 <b>Li</b> https://sho.rt/xxxxxxx" in text_of(page)
    assert re.search("The row has 3 cells.* in quotes. 8 a,b", text_of(page))
    assert "<b>" not in page.text
    unknown = text_of(await upload(console, "number\n1\n", "/campaigns/preview"))
    assert "Target names the column 'id'" in unknown
    assert "Insert a column: number" in unknown
    assert (await api.get("/campaigns")).json()["items"] == []


async def test_a_mistake_is_shown_at_its_field_and_keeps_what_was_typed(console):
    page = await upload(console, customers(1), id_column="number", tags="a, b")
    assert (page.status_code, list(field_errors(page))) == (422, ["id_column"])
    assert fields_of(page, "campaign").items() >= {"url": [URL], "tags": ["a, b"]}.items()
    assert field_errors(await upload(console, "")) == {"file": "The file is empty."}


async def test_an_upload_needs_the_forms_token(console, api):
    assert (await upload(console, customers(1), form_token="other")).status_code == 403
    assert (await api.get("/campaigns")).json()["items"] == []


async def test_the_page_has_the_results_the_bad_rows_and_the_sheet(console, api):
    created = await upload(console, customers(4) + "5,a,b\n", track_conversions="on")
    assert "Nobody has clicked yet" in text_of(await console.follow(created))
    download = await console.get("/campaigns/1/sheet?format=csv&clicked=")
    assert download.text.startswith("\ufeffid,name,short_url")
    assert download.headers["content-disposition"].endswith("spring.csv")
    await import_clicks(api, *[{"code": code_in(rows_in(download.text)[1])}] * 2)
    page = text_of(await console.get("/campaigns/1"))
    assert "Recipients 4" in page
    assert "Clicked 1 25% of the recipients Converted 0" in page
    assert "1 row got no link" in page
    assert "Line 6 The row has 3 cells" in page
    assert "3 个单元格" in (await console.get("/campaigns/1?lang=zh-CN")).text
    assert (
        len(rows_in((await console.get("/campaigns/1/sheet?format=csv&clicked=false")).text)) == 4
    )


async def test_a_long_run_goes_on_after_the_form_has_been_answered(console, admin, monkeypatch):
    may_go_on = asyncio.Semaphore(1)

    async def pace(*_):
        await may_go_on.acquire()

    monkeypatch.setattr(views, "PATIENCE", 0)
    monkeypatch.setattr(CreationQuota, "pace", pace)
    assert (await upload(console, customers(6))).headers["location"] == "/campaigns/1"
    await soon(lambda: may_go_on._waiters)
    assert "50% of the file is done. Links so far: 3." in text_of(await console.get("/campaigns/1"))
    assert (await console.get("/campaigns/1/sheet")).status_code == 409
    may_go_on.release()
    await soon(lambda: not admin.services.campaign_creator.uploads._users)
    assert "Recipients 6" in text_of(await console.get("/campaigns/1"))


async def test_a_stopped_campaign_resumes_with_its_own_file_only(console, monkeypatch):
    def fail(*_):
        raise UnavailableError("The links database is unavailable. Try again shortly.")

    with monkeypatch.context() as patch:
        patch.setattr(Recipients, "add", fail)
        page = await console.follow(await upload(console, customers(4), tags="a", id_column="id"))
    assert "It stopped before the end" in text_of(page)
    assert "database is unavailable" in text_of(page)
    for other in (customers(5), "other\n1\n"):
        refused = await upload(console, other, "/campaigns/1/resume")
        assert "not the file" in field_errors(refused)["file"]
    page = await console.follow(await upload(console, customers(4), "/campaigns/1/resume"))
    assert "Recipients 4" in text_of(page)


async def test_forgetting_and_deleting_are_confirmed_and_logged(console):
    await upload(console, customers(2), id_column="id", tags="sms", track_conversions="on")
    page = text_of(await console.follow(await console.submit("/campaigns/1/forget")))
    assert ("Recipients forgotten" in page, "Forget the recipients" in page) == (True, False)
    page = text_of(await console.follow(await console.submit("/campaigns/1/delete")))
    assert "No campaigns yet" in page
    log = text_of(await console.get("/audit?kind=campaign"))
    assert all(f"{action} Campaign spring" in log for action in ("Created", "Changed", "Deleted"))


async def test_a_teams_viewer_can_download_but_not_change(campaigns, staff, team_with, console_of):
    viewer = await staff.join()
    await campaigns.create(customers(2), team=await team_with("Sales", viewer=viewer))
    await campaigns.create(customers(2), name="private")
    console = await console_of(viewer)
    listing = text_of(await console.get("/campaigns"))
    assert ("spring 2 Sales" in listing, "private" in listing, "New" in listing) == (1, 0, 0)
    page = text_of(await console.get("/campaigns/1"))
    assert ("Download" in page, "Delete" in page, "Share" in page) == (True, False, False)
    assert (await console.submit("/campaigns/1/delete")).status_code == 403
    assert (await upload(console, customers(1))).status_code == 403
    assert (await console.get("/campaigns/2/sheet")).status_code == 404
