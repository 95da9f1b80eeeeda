"""The use cases, on every database engine."""

import asyncio

import pytest

from hopline.accounts.model import OPERATOR, Caller
from hopline.errors import InvalidError, NotFoundError, TakenError
from hopline.links.alphabet import BASE62
from hopline.links.listing import Listing, Sort
from hopline.links.sql import SqlLinkStore
from tests.support.links import create, draft, open_links

pytestmark = pytest.mark.anyio

E = "https://example.com"


async def create_all(links, drafts):
    return [outcome.link for outcome in await links.create_many(OPERATOR, drafts)]


async def walk(links, **listing):
    page = await links.page(Listing(**listing))
    codes = [link.code for link in page.links]
    while page.next_cursor:
        page = await links.page(Listing(**listing, after=page.next_cursor))
        codes += [link.code for link in page.links]
    return codes


async def test_a_link_comes_back_as_it_was_stored(links, clock):
    clock.now += 0.123456
    link = await create(links, f"{E}/".ljust(8192, "a"), expires_at=clock.now + 0.000001)
    assert await links.get(link.code) == link


async def test_codes_that_differ_only_in_case_accent_or_emoji_are_distinct(links):
    codes = ["活动", "🎉", "🎈", "menu", "MENU", "menú", "🎉" * 64]
    await create_all(links, [draft(f"{E}/{n}", code) for n, code in enumerate(codes)])
    assert [(await links.get(code)).options.url for code in codes] == [f"{E}/{n}" for n in range(7)]


async def test_each_draft_of_a_batch_succeeds_or_fails_alone(links):
    await create(links, code="old")
    drafts = [draft(code="new"), draft("nonsense"), draft(code="old"), draft(code="new"), draft()]
    outcomes = await links.create_many(OPERATOR, drafts)
    assert [type(outcome) for outcome in outcomes[1:4]] == [InvalidError, TakenError, TakenError]
    assert set(await walk(links)) == {"old", "new", outcomes[4].link.code}


async def test_servers_that_race_agree_on_codes_and_on_reuse(database, clock):
    with open_links(database, clock) as one, open_links(database, clock) as other:

        async def race(drafts):
            calls = [[one, other][n % 2].create(OPERATOR, each) for n, each in enumerate(drafts)]
            return await asyncio.gather(*calls, return_exceptions=True)

        distinct = await race([draft(f"{E}/{n}") for n in range(50)])
        same_code = await race([draft(f"{E}/{n}", "launch") for n in range(20)])
        same_url = await race([draft(f"{E}/same")] * 20)
    assert len({creation.link.code for creation in distinct}) == 50
    assert sum(isinstance(outcome, TakenError) for outcome in same_code) == 19
    assert len({creation.link.code for creation in same_url}) == 1
    assert sum(creation.reused for creation in same_url) == 19


async def test_reuse_needs_the_same_owner_target_and_options(links, clock):
    link = await create(links, f"{E}/a")
    assert await create(links, " EXAMPLE.com/a") == link
    others = [
        await create(links, f"{E}/a", reuse=False),
        await create(links, f"{E}/a", code="mine"),
        await create(links, f"{E}/a", expires_at=clock.now + 60),
        (await links.create(Caller(user_id=7), draft(f"{E}/a"))).link,
    ]
    assert len({link.code, *(other.code for other in others)}) == 5
    assert await create(links, f"{E}/a") == link


async def test_reuse_follows_edits_deletions_and_expiry(links, clock):
    link = await create(links, f"{E}/a")
    await links.edit(link.code, {"url": f"{E}/b"})
    assert (await create(links, f"{E}/a")).id != link.id
    assert (await create(links, f"{E}/b")).id == link.id
    await links.delete(link.code)
    assert (await create(links, f"{E}/b")).id != link.id
    ending = await create(links, expires_at=clock.now + 1)
    clock.now += 1
    assert (await create(links, expires_at=clock.now)).id != ending.id


async def test_an_edit_changes_only_what_it_names(links, clock):
    link = await create(links, expires_at=clock.now + 60)
    clock.now += 5
    edited = await links.edit(link.code, {"url": "example.com/new"})
    assert (edited.options.url, edited.options.expires_at) == (f"{E}/new", link.options.expires_at)
    assert (edited.id, edited.created_at, edited.updated_at) == (link.id, clock.now - 5, clock.now)
    assert edited.version > link.version
    assert await links.get(link.code) == edited


@pytest.mark.parametrize("url", ["ftp://example.com", "https://sho.rt/abc"])
async def test_an_edit_obeys_the_rules_of_creation(links, url):
    link = await create(links)
    with pytest.raises(InvalidError):
        await links.edit(link.code, {"url": url})
    assert await links.get(link.code) == link


async def test_a_deleted_link_is_gone_and_its_code_starts_afresh(links, database):
    old = await create(links, code="promo")
    SqlLinkStore(database).set_clicks([(5, old.id)])
    await links.delete("promo")
    for call in (links.get("promo"), links.delete("promo"), links.edit("promo", {})):
        with pytest.raises(NotFoundError):
            await call
    assert [await walk(links, sort=sort) for sort in Sort] == [[], [], []]
    new = await create(links, f"{E}/new", code="promo")
    SqlLinkStore(database).set_clicks([(6, old.id)])
    assert await links.get("promo") == new
    assert (new.id > old.id, new.clicks) == (True, 0)
    assert await walk(links, sort=Sort.MOST_CLICKED) == ["promo"]


async def test_generation_avoids_custom_deleted_and_reserved_codes_and_then_grows(database, clock):
    custom, reserved = BASE62.digits[:10], "xXyY"
    with open_links(database, clock, code_length=1, reserved_words="x,y") as links:
        await create_all(links, [draft(code=code) for code in custom])
        await links.delete("0")
        generated = await create_all(links, [draft(f"{E}/{n}") for n in range(100)])
    codes = {link.code for link in generated}
    assert {code for code in codes if len(code) == 1} == set(BASE62.digits) - {*custom, *reserved}
    assert sum(len(code) == 2 for code in codes) == 100 - 48


async def test_a_crowded_code_space_gives_a_longer_code_not_an_error(database, clock):
    with open_links(database, clock, code_length=1) as links:
        await create_all(links, [draft(code=code) for code in BASE62.digits])
        assert len((await create(links)).code) == 2


async def test_pages_cover_every_link_once_even_when_values_tie(links, database, clock):
    made = await create_all(links, [draft(f"{E}/{n}") for n in range(7)])
    clock.now += 1
    made += await create_all(links, [draft(f"{E}/later/{n}") for n in range(2)])
    SqlLinkStore(database).set_clicks([(9, made[2].id), (3, made[0].id), (3, made[5].id)])
    codes = [link.code for link in made]
    assert await walk(links, limit=3, sort=Sort.OLDEST) == codes
    assert await walk(links, limit=2) == codes[::-1]
    by_clicks = await walk(links, limit=2, sort=Sort.MOST_CLICKED)
    assert by_clicks == [codes[n] for n in (2, 5, 0, 8, 7, 6, 4, 3, 1)]
