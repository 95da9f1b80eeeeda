from concurrent.futures import ThreadPoolExecutor

import pytest

from hopline.cache.store import RedirectSource
from hopline.changefeed.store import ChangeFeed
from hopline.storage.repository import appending
from tests.support.links import create

pytestmark = pytest.mark.anyio


@pytest.mark.also_sharded
async def test_every_write_reaches_the_feed_and_a_refused_one_does_not(links, database):
    link = await create(links, code="a")
    with pytest.raises(Exception, match="taken"):
        await create(links, code="a")
    edited = await links.edit("a", {"url": "https://example.com/new"})
    await links.delete("a")
    changes = ChangeFeed(database).starting_at(1, 10)
    assert [change.key for change in changes] == [link.key] * 3
    assert [change.position for change in changes[:2]] == [link.version, edited.version]


def test_a_later_position_cannot_commit_first(database):
    def append(code):
        with database.writing() as connection, appending(connection) as feed:
            feed.record(feed.next_position(), 0.0, 0, code)

    with ThreadPoolExecutor(1) as thread:
        with database.writing() as connection, appending(connection) as feed:
            feed.record(feed.next_position(), 0.0, 0, "slow")
            quick = thread.submit(append, "quick")
            with pytest.raises(TimeoutError):
                quick.result(timeout=0.2)
        quick.result()
    changes = ChangeFeed(database).starting_at(1, 10)
    assert [(change.position, change.code) for change in changes] == [(1, "slow"), (2, "quick")]


async def test_pruning_keeps_recent_changes_and_always_the_latest(links, database, clock):
    feed = ChangeFeed(database)
    for code in "abc":
        clock.now += 10
        await create(links, code=code)
    assert feed.prune(before=clock.now - 15, limit=100) == 2
    assert [change.code for change in feed.starting_at(0, 10)] == ["b", "c"]
    assert feed.prune(before=clock.now + 15, limit=100) == 1
    assert feed.latest().code == "c"


@pytest.mark.also_sharded
async def test_loading_leaves_out_unknown_and_deleted_links(links, database):
    for code in "abB":
        await create(links, f"https://example.com/{code}", code=code)
    await links.delete("a")
    found = RedirectSource(database).load({(0, "a"), (0, "b"), (0, "c"), (1, "B")})
    assert {key: found[key].url for key in found} == {(0, "b"): "https://example.com/b"}


@pytest.mark.also_partitioned
@pytest.mark.also_sharded
async def test_walking_the_keys_meets_each_once(links, database):
    codes = ["a", "A", "é", "🎉", "🎈", "活动", "z"]
    for code in codes:
        await create(links, code=code)
    source, seen = RedirectSource(database), []
    while page := source.keys_after(seen[-1] if seen else None, 2):
        seen += page
    assert seen == sorted((0, code) for code in codes)
