"""Forms with words beside a URL, forms that are sent twice, and forms that are out of date."""

import asyncio
import re

import pytest

from hopline.auth.models import OPERATOR
from hopline.core.errors import NotFoundError
from hopline.wiring.admin import open_admin
from tests.support.console import Console, field_errors, fields_of, text_of
from tests.support.messages import TEMPLATES
from tests.support.staff import PASSWORD

pytestmark = pytest.mark.anyio

E = "https://example.com"
WORDS = f"{E}/a and some words"
ARMS = [{"url": f"{E}/one", "weight": 3}, {"url": f"{E}/two", "weight": 1}]
# A form that creates something, what is typed into it, and the API's list of such things.
CREATIONS = [
    ("/keys/new", {"name": "once"}, "/keys"),
    ("/users/new", {"name": "N", "email": "n@example.com", "password": PASSWORD}, "/users"),
    ("/roles/-/new", {"name": "once", "permissions": "links:read"}, "/roles"),
    ("/domains/new", {"host": "go.example"}, "/domains"),
    ("/blocks", {"kind": "domain", "value": "bad.example"}, "/blocks"),
    ("/", {"url": f"{E}/", "max_clicks": "1"}, "/links"),
    ("/", {"url": f"{E}/", "code": "once"}, "/links"),
]


@pytest.fixture(autouse=True)
def no_wait_for_new_domains(monkeypatch):
    monkeypatch.setattr("hopline.domains.service.SPREADING_TIME", 0)


async def count(api, path):
    return len((await api.get(path)).json()["items"])


async def submission_id(console, path):
    return re.search(r'name="submission_id" value="([^"]+)"', (await console.get(path)).text)[1]


async def link_form(console):
    return fields_of(await console.get("/links/a"), "options")


@pytest.mark.parametrize("settings", [{"anonymous": True}])
@pytest.mark.parametrize(
    ("path", "field", "others"),
    [
        ("/public/", "url", {}),
        ("/", "url", {}),
        ("/links/a", "url", {}),
        ("/links/a", "rules[0].url", {"rules[0].when.os": "ios"}),
        ("/links/a", "split[0].url", {"split[0].weight": "1"}),
        ("/domains/new", "root_url", {"host": "go.example"}),
        ("/domains/0", "not_found_url", {}),
        ("/blocks", "value", {"kind": "url"}),
        ("/blocks/1", "value", {"kind": "prefix"}),
    ],
)
async def test_every_url_field_refuses_words_beside_the_url(console, api, path, field, others):
    await api.post("/links", json={"url": E, "code": "a"})
    await api.post("/blocks", json={"kind": "domain", "value": "bad.example"})
    entries = await count(api, "/audit")
    page = await console.submit(path, **others, **{field: WORDS})
    assert (page.status_code, "has a space" in field_errors(page)[field]) == (422, True)
    assert WORDS in page.text
    assert await count(api, "/audit") == entries
    padded = await console.submit(path, **others, **{field: f"\u200b {E}/a%20b\u3000"})
    assert padded.status_code in (200, 303)


async def test_the_api_encodes_a_space_as_the_url_standard_says(api):
    link = (await api.post("/links", json={"url": f"{E}/annual report.pdf"})).json()
    assert link["url"] == f"{E}/annual%20report.pdf"


@pytest.mark.parametrize(("path", "typed", "listed"), CREATIONS)
async def test_a_form_creates_once_however_often_and_wherever_it_arrives(
    console, api, installation, clock, path, typed, listed
):
    before = await count(api, listed)
    typed = typed | {"submission_id": await submission_id(console, path)}
    clicks = await asyncio.gather(console.submit(path, **typed), console.submit(path, **typed))
    assert {answer.status_code for answer in clicks} in ({200}, {303})
    with open_admin(installation, clock) as restarted:
        later = Console(restarted)
        later.cookies = console.cookies
        page = await later.follow(await later.submit(path, **typed))
    assert "sent this form already" in text_of(page)
    assert await count(api, listed) == before + 1


async def test_a_keys_secret_is_shown_to_a_double_click_and_to_no_later_reload(
    console, monkeypatch
):
    async def make(typed):
        page = await console.submit("/keys/new", **typed)
        return re.findall(r'id="secret">([^<]+)', page.text)

    typed = {"name": "a", "submission_id": await submission_id(console, "/keys/new")}
    first, second = await asyncio.gather(make(typed), make(typed))
    assert first == second != []
    monkeypatch.setattr("hopline.web.submissions.REPLAY_TIME", 0)
    filled_in_anew = typed | {"name": "b"}
    assert await make(filled_in_anew) not in ([], first)
    assert await make(filled_in_anew) == []


async def test_a_form_that_failed_can_be_sent_again(console, api):
    await api.post("/roles", json={"name": "taken", "permissions": ["links:read"]})
    typed = {
        "name": "taken",
        "permissions": "links:read",
        "submission_id": await submission_id(console, "/roles/-/new"),
    }
    assert (await console.submit("/roles/-/new", **typed)).status_code == 409
    await api.delete("/roles/taken")
    await console.submit("/roles/-/new", **typed)
    assert (await api.get("/roles/taken")).status_code == 200


def test_every_form_that_changes_something_is_drawn_by_the_macro_that_stops_restoring():
    by_hand = [name for name, text in TEMPLATES.items() if 'method="post"' in text]
    # The public form has one field, which switches restoring off itself.
    assert sorted(by_hand) == ["public.html", "ui.html"]
    assert '<form method="post" autocomplete="off"' in TEMPLATES["ui.html"]


async def test_a_target_is_not_saved_unseen_behind_a_colleagues_split(console, api):
    await api.post("/links", json={"url": f"{E}/old", "code": "a"})
    form = await link_form(console)
    await api.patch("/links/a", json={"split": ARMS})
    page = await console.submit("/links/a", **form | {"url": f"{E}/new", "title": "Kept"})
    assert "now has a split" in field_errors(page)["url"]
    assert (await api.get("/links/a")).json()["url"] == f"{E}/old"
    without_arms = {k: v for k, v in fields_of(page, "options").items() if "split[" not in k}
    await console.submit("/links/a", **without_arms)
    link = (await api.get("/links/a")).json()
    assert (link["url"], link["title"], link["split"]) == (f"{E}/new", "Kept", [])


@pytest.mark.parametrize(
    ("name", "theirs", "mine"),
    [
        ("tags", ["theirs"], {"tags": "mine"}),
        ("split", ARMS, {"split[0].url": f"{E}/mine", "split[0].weight": "1"}),
        (
            "rules",
            [{"when": {"os": ["ios"]}, "url": f"{E}/theirs"}],
            {"rules[0].when.os": "linux", "rules[0].url": f"{E}/mine"},
        ),
    ],
)
async def test_a_list_that_a_colleague_changed_is_overwritten_only_on_purpose(
    console, api, name, theirs, mine
):
    await api.post("/links", json={"url": E, "code": "a"})
    form = await link_form(console)
    await api.patch("/links/a", json={name: theirs})
    page = await console.submit("/links/a", **form | mine)
    assert "changed elsewhere" in text_of(page)
    assert (await api.get("/links/a")).json()[name] == theirs
    await console.submit("/links/a", **fields_of(page, "options"))
    assert "mine" in str((await api.get("/links/a")).json()[name])


async def test_lists_show_a_splits_targets_and_not_the_unused_one(console, api):
    await api.post("/links", json={"url": f"{E}/unused", "split": ARMS})
    for path in ("/", "/links"):
        text = text_of(await console.get(path))
        assert "75% example.com/one · 25% example.com/two" in text
        assert "unused" not in text


async def test_a_change_spares_a_link_that_has_taken_over_the_code(admin, api, console):
    shown = int((await api.post("/links", json={"url": E, "code": "a"})).json()["id"])
    await api.delete("/links/a")
    new = (await api.post("/links", json={"url": E, "code": "a"})).json()
    with pytest.raises(NotFoundError):
        await admin.services.link_editor.delete(OPERATOR, "a", link_id=shown)
    with pytest.raises(NotFoundError):
        await admin.services.link_editor.edit(OPERATOR, "a", {"title": "x"}, link_id=shown)
    assert (await console.submit("/links", action="delete", id=shown)).status_code == 422
    for path in ("/hot", "/hot/unpin"):
        assert (await console.submit(path, code="a", link_id=shown)).status_code == 404
    assert (await api.get("/links/a")).json() == new


async def test_a_roles_page_spares_a_role_that_has_taken_over_the_name(console, api):
    await api.post("/roles", json={"name": "r", "permissions": ["links:read"]})
    shown = re.search(r'name="role_id" value="(\d+)"', (await console.get("/roles/r")).text)[1]
    await api.delete("/roles/r")
    await api.post("/roles", json={"name": "r", "permissions": ["keys:read"]})
    for path in ("/roles/r", "/roles/r/delete"):
        answer = await console.submit(path, role_id=shown, permissions="links:read")
        assert answer.status_code == 404
    assert (await api.get("/roles/r")).json()["permissions"] == ["keys:read"]


async def test_a_deleted_link_is_named_with_the_slash_in_its_code(console, api):
    await api.post("/links", json={"url": E, "code": "shop/tea"})
    page = await console.follow(await console.submit("/links/shop%2Ftea/delete"))
    assert "Deleted shop/tea." in text_of(page)
