"""What becomes of a tag's shared report when the tag is renamed, merged or removed."""

import pytest

from tests.support.shares import clicks_on, read, share, visit_from

pytestmark = pytest.mark.anyio


@pytest.fixture
async def ann(api, staff):
    member = await staff.join("member")
    for code, tag, visitors in [("a", "Print", 1), ("b", "secret", 2)]:
        await member.shorten(code, tags=[tag])
        await visit_from(api, code, visitors)
    return member


@pytest.mark.parametrize("name", ["paper", "PRINT"])
async def test_a_share_follows_its_tag_to_a_new_name(admin, ann, console, name):
    made = await share(ann, tag="Print")
    assert await ann.status("PATCH", "/tags/print", name=name) == 200
    assert (await ann("GET", f"/shares/{made['id']}")).json()["tag"] == name
    assert clicks_on(await read(admin, made)) == 1
    assert name in (await console.get("/audit?kind=share")).text


async def test_a_share_ends_when_its_tag_is_merged_into_another(admin, ann):
    made = await share(ann, tag="print")
    assert await ann.status("PATCH", "/tags/print", name="secret") == 200
    assert clicks_on(await read(admin, made)) == 404


async def test_a_share_ends_when_its_tag_is_removed(admin, ann):
    made = await share(ann, tag="print")
    assert await ann.status("DELETE", "/tags/print") == 204
    assert clicks_on(await read(admin, made)) == 404


async def test_a_share_stays_while_any_of_its_links_keeps_the_tag(admin, ann, staff):
    bob = await staff.join("member")
    await bob.shorten("c", tags=["print"])
    shares = [await share(each, tag="print") for each in (ann, await staff.join("admin"))]
    assert await bob.status("PATCH", "/tags/print", name="paper") == 200
    assert [clicks_on(await read(admin, made)) for made in shares] == [1, 1]
