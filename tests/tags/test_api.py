from urllib.parse import quote

import pytest

from hopline.core.errors import UnavailableError
from hopline.links.service.edit import LinkEditService

pytestmark = pytest.mark.anyio

E = "https://example.com/"


async def add(api, code, *tags, **fields):
    link = {"url": E + code, "code": code, "tags": tags, **fields}
    (await api.post("/links", json=link)).raise_for_status()


async def tags_of(api, codes):
    return [(await api.get(f"/links/{code}")).json()["tags"] for code in codes]


def counts(response):
    return {tag["name"]: tag["links"] for tag in response.json()["items"]}


async def test_tags_are_listed_with_their_totals_a_page_at_a_time(api):
    sheet = f'url,code,tags,clicks\n{E},a,"Sale,sms",5\n{E},b,sale,2\n{E},c,x,9\n{E},d,gone,1\n'
    (await api.post("/imports", content=sheet)).raise_for_status()
    await api.delete("/links/d")
    first = (await api.get("/tags?sort=-clicks&limit=2")).json()
    assert first["items"] == [
        {"name": "x", "links": 1, "clicks": 9},
        {"name": "Sale", "links": 2, "clicks": 7},
    ]
    last = await api.get(f"/tags?sort=-clicks&limit=2&cursor={first['next_cursor']}")
    assert (counts(last), last.json()["next_cursor"]) == ({"sms": 1}, None)
    assert counts(await api.get("/tags?q=AL")) == {"Sale": 2}


@pytest.mark.parametrize("name", ["a/b", "/a//", "双11/短信", "50%2F?#", "..", "😀 +"])
async def test_a_name_may_hold_anything(api, name):
    await add(api, "a", "old")
    assert (await api.patch("/tags/OLD", json={"name": name})).json()["name"] == name
    assert (await api.delete("/tags/" + quote(name, "").replace(".", "%2E"))).status_code == 204
    assert await tags_of(api, "a") == [[]]


async def test_a_merge_that_was_cut_off_is_finished_by_sending_it_again(api, monkeypatch):
    for code, tags in {"a": ["old", "x"], "b": ["new", "Old"], "c": ["new"]}.items():
        await add(api, code, *tags)
    retag_many = LinkEditService.retag_many

    async def fail_after_one(self, caller, link_ids, names):
        await retag_many(self, caller, link_ids[:1], names)
        raise UnavailableError("The database is away.")

    with monkeypatch.context() as patch:
        patch.setattr(LinkEditService, "retag_many", fail_after_one)
        assert (await api.patch("/tags/old", json={"name": "new"})).status_code == 503
    merged = await api.patch("/tags/old", json={"name": "new"})
    assert merged.json() == {"name": "new", "links": 3, "clicks": 0}
    assert await tags_of(api, "abc") == [["new", "x"], ["new"], ["new"]]


async def test_a_caller_counts_what_they_see_and_changes_what_they_may_edit(api, staff, team_with):
    ann = await staff.join("member")
    edited, viewed = await team_with("A", editor=ann), await team_with("B", viewer=ann)
    hidden = await team_with("C")
    for code, team in {"e": edited, "v": viewed, "h": hidden}.items():
        await add(api, code, "all", code, team=team)
    await ann.shorten("p", tags=["all"])
    assert counts(await ann("GET", "/tags")) == {"all": 3, "e": 1, "v": 1}
    assert counts(await ann("GET", "/tags?team=personal")) == {"all": 1}
    assert counts(await ann("GET", f"/tags?team={hidden}")) == {}
    for path, status in {"h": 404, "v": 403, f"all?team={viewed}": 403}.items():
        assert await ann.status("PATCH", f"/tags/{path}", name="z") == status
        assert await ann.status("DELETE", f"/tags/{path}") == status
    assert (await ann("PATCH", f"/tags/all?team={edited}", name="h")).json()["links"] == 1
    assert await tags_of(api, "ep") == [["h", "e"], ["all"]]
    assert await ann.status("DELETE", "/tags/all") == 204
    assert await tags_of(api, "pvh") == [[], ["all", "v"], ["all", "h"]]


@pytest.mark.parametrize("name", ["", " ", "x" * 65, "a\nb", None])
async def test_a_bad_name_is_refused_and_changes_nothing(api, name):
    await add(api, "a", "old")
    answer = await api.patch("/tags/old", json={"name": name})
    assert (answer.status_code, answer.json()["field"]) == (422, "name")
    assert await tags_of(api, "a") == [["old"]]
