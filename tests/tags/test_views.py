import pytest

from tests.support.console import field_errors, fields_of, text_of

pytestmark = pytest.mark.anyio

PAGE = "/tags/edit?tag=a%2F%3Cb%3E"


@pytest.fixture(autouse=True)
async def tagged(api):
    for code, tag in {"a": "a/<b>", "b": "Sale"}.items():
        await api.post("/links", json={"url": "https://example.com/", "code": code, "tags": [tag]})


async def names(api):
    return [tag["name"] for tag in (await api.get("/tags")).json()["items"]]


async def test_a_double_click_renames_once(api, console):
    assert f'href="{PAGE}"' in (await console.get("/tags")).text
    form = fields_of(await console.get(PAGE), "tag")
    assert list(field_errors(await console.submit(PAGE, **form | {"name": " "}))) == ["name"]
    for _ in range(2):
        page = await console.follow(await console.submit(PAGE, **form | {"name": "new"}))
        assert "The tag a/<b> is now new." in text_of(page)
    assert await names(api) == ["new", "Sale"]


async def test_a_merge_is_asked_about_first(api, console):
    form = fields_of(await console.get(PAGE), "tag")
    question = await console.submit(PAGE, **form | {"name": "sale"})
    assert "The tag Sale exists already." in text_of(question)
    assert await names(api) == ["a/<b>", "Sale"]
    await console.follow(await console.submit(PAGE, **fields_of(question, "tag")))
    assert await names(api) == ["Sale"]


async def test_a_tag_that_another_tab_removed_is_simply_gone(api, console):
    for _ in range(2):
        await console.follow(await console.submit("/tags/delete?tag=sale"))
    assert await names(api) == ["a/<b>"]


async def test_a_viewer_is_offered_no_edit(api, staff, team_with, console_of):
    reader = await staff.join()
    await api.patch("/links/b", json={"team": await team_with("Sales", viewer=reader)})
    page = await (await console_of(reader)).get("/tags")
    assert "Sale 1 0" in text_of(page)
    assert "/tags/edit" not in page.text
