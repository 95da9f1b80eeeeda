import pytest

from hopline.core.clock import DAY, HOUR
from hopline.links.views import undo
from tests.support.console import fields_of, text_of

pytestmark = pytest.mark.anyio

E = "https://example.com/"
TRASH = "/links?deleted=true"


async def create(api, code, url=E):
    return (await api.post("/links", json={"url": url, "code": code})).json()["id"]


async def ids_in(api, path="/links"):
    return {link["id"] for link in (await api.get(path)).json()["items"]}


async def undo_form(console, deleted):
    return fields_of(await console.follow(deleted), "undo") | {"action": "restore"}


async def test_undo_is_offered_once_and_is_safe_to_repeat(api, console):
    link_id = await create(api, "a")
    form = await undo_form(console, await console.submit("/links/a/delete", link_id=link_id))
    assert 'id="undo"' not in (await console.get("/links")).text
    for _ in range(2):
        assert "Restored a." in text_of(
            await console.follow(await console.submit("/links", **form))
        )
    assert await ids_in(api) == {link_id}
    assert text_of(await console.get("/links/a")).count("Restored") == 1


async def test_undo_after_a_bulk_delete_restores_just_those_links(api, console):
    earlier, *ids = [await create(api, code) for code in "abc"]
    await api.delete("/links/a")
    form = await undo_form(console, await console.submit("/links", action="delete", id=ids))
    page = await console.follow(await console.submit("/links", **form))
    assert "Restored 2 links." in text_of(page)
    assert await ids_in(api, TRASH) == {earlier}


async def test_a_delete_that_partly_fails_can_be_undone_too(api, console):
    link_id = await create(api, "a")
    page = await console.submit("/links", action="delete", id=[link_id, "999"])
    assert fields_of(page, "undo")["id"] == [link_id]


async def test_too_many_links_for_an_undo_point_to_the_trash(api, console, monkeypatch):
    monkeypatch.setattr(undo, "MAX_UNDO_LINKS", 1)
    ids = [await create(api, code) for code in "ab"]
    page = await console.follow(await console.submit("/links", action="delete", id=ids))
    assert "restore them from the trash" in text_of(page)
    assert 'id="undo"' not in page.text


async def test_undo_leaves_a_link_alone_that_has_taken_the_code(api, console):
    old = await create(api, "a")
    form = await undo_form(console, await console.submit("/links/a/delete", link_id=old))
    new = await create(api, "a", f"{E}new")
    page = await console.submit("/links", **form)
    assert page.status_code == 409
    assert "stays in the trash. Another link" in text_of(page)
    assert (await ids_in(api), await ids_in(api, TRASH)) == ({new}, {old})


async def test_the_trash_shows_the_time_left(api, staff, console_of, clock):
    user, deleted_at = await staff.join("admin"), clock.now
    await create(api, "a")
    await api.delete("/links/a")
    for age, words in [
        (1, "30 days left"),
        (29 * DAY, "24 hours left"),
        (30 * DAY - HOUR + 1, "Less than an hour left"),
        (30 * DAY, "Too late to restore"),
    ]:
        clock.now = deleted_at + age
        page = await (await console_of(user)).get(TRASH)
        assert words in text_of(page)
        assert ('name="restore"' in page.text) == (age < 30 * DAY)


async def test_the_trash_is_searched_and_a_rows_button_restores_only_that_row(api, console):
    ids = [await create(api, code) for code in ("spring", "autumn")]
    await console.submit("/links", action="delete", id=ids)
    text = text_of(await console.get(f"{TRASH}&q=spring&sort=created_at"))
    assert f"/spring id {ids[0]}" in text
    assert "autumn" not in text
    restored = await console.submit(TRASH, restore=ids[0], id=ids[1])
    assert restored.headers["location"] == TRASH
    assert await ids_in(api) == {ids[0]}


async def test_erase_takes_the_link_with_the_id_and_no_other_with_its_code(api, console):
    old = await create(api, "a", f"{E}private")
    await api.delete("/links/a")
    new = await create(api, "a")
    assert (await console.submit("/links/a/erase")).status_code == 422
    page = await console.follow(await console.submit("/links/a/erase", link_id=old, next=TRASH))
    assert f"Erased a (id {old})." in text_of(page)
    assert "The trash is empty" in text_of(page)
    assert await ids_in(api) == {new}
    erased = await console.submit("/links/a/erase", link_id=new, next="//example.com")
    assert erased.headers["location"] == "/"
    assert await ids_in(api) == await ids_in(api, TRASH) == set()


async def test_a_teams_editor_restores_and_its_viewer_changes_nothing(api, firm, console_of):
    link_id = (await firm.editor.shorten("a"))["id"]
    editor, reader = await console_of(firm.editor), await console_of(firm.reader)
    for action in ("move", "erase", "delete"):
        assert (await reader.submit(f"/links/a/{action}", link_id=link_id)).status_code == 403
    deleted = await editor.submit(f"/links/a/delete?team={firm.sales}", link_id=link_id)
    assert deleted.headers["location"] == f"/links?team={firm.sales}"
    assert (await reader.submit(TRASH, restore=link_id)).status_code == 403
    await editor.submit(TRASH, restore=link_id)
    assert await ids_in(api) == {link_id}


async def test_a_trashed_links_page_offers_the_restore_to_those_who_may(api, firm, console_of):
    link_id = (await firm.editor.shorten("a"))["id"]
    hidden = {"url": E, "code": "hidden", "team": firm.hr}
    (await api.post("/links", json=hidden)).raise_for_status()
    for code in ("a", "hidden"):
        await api.delete(f"/links/{code}")
    editor, reader = await console_of(firm.editor), await console_of(firm.reader)
    page, readers_page = await editor.get("/links/a"), await reader.get("/links/a")
    assert page.status_code == 404
    assert f'name="restore" value="{link_id}"' in page.text
    assert "This link is in the trash" in text_of(readers_page)
    assert 'name="restore"' not in readers_page.text
    assert text_of(await editor.get("/links/hidden")) == text_of(await editor.get("/links/never"))
    await api.delete("/links/a?erase=true")
    assert "in the trash" not in text_of(await editor.get("/links/a"))


async def test_an_erasure_by_code_does_not_pass_over_an_earlier_link_in_silence(api):
    earlier = await create(api, "a")
    await api.delete("/links/a")
    await create(api, "a")
    assert (await api.delete("/links/a?erase=true")).status_code == 204
    again = await api.delete("/links/a?erase=true")
    assert (again.status_code, again.json()["code"]) == (409, "id_needed")
    assert f"its id, {earlier}." in again.json()["detail"]
    assert await ids_in(api, TRASH) == {earlier}
    assert (await api.delete(f"/links/a?erase=true&id={earlier}")).status_code == 204
    assert (await api.delete("/links/a?erase=true")).status_code == 204
