"""The search index changes how quickly links are found, and never which ones."""

import random
from collections import Counter

import pytest
import sqlalchemy as sa

from hopline.auth.models import ALL, OPERATOR, Caller
from hopline.changefeed.store import ChangeFeed
from hopline.core.clock import DAY, MINUTE
from hopline.core.scheduler import SHORT_PAUSE
from hopline.links.jobs import SearchIndexing, TrashEmptying, archive_ended
from hopline.links.lists import LinkQuery, Sort
from hopline.links.models import Lifecycle, State
from hopline.links.scopes import EVERYONE, Scope
from hopline.links.service.trash import TrashService
from hopline.links.store.links import LinkStore
from hopline.links.store.text_index import engines, reader, steps, tokens, writer
from hopline.links.store.text_index.writer import IndexWriter
from hopline.shlink.models import Column, Ordering, ShlinkFilter
from hopline.shlink.store import ShlinkQueries
from hopline.storage import schema
from hopline.storage import sqlite as sqlite_files
from tests.support.engines import database_at
from tests.support.links import create, create_all, draft, open_link_services, open_services, walk
from tests.support.pgbouncer import pgbouncer, through

pytestmark = pytest.mark.anyio

E = "https://example.com"
WORDS = [
    *("sale", "Guide", "a", "to", "the", "2026", "00", "1234567890123", "internationalisation"),
    *("AND", "OR", "NOT", "NEAR(", "x*", "^y", "a:*", "!b", "<->", "+c", "-d", "@8", "~e", "(f)"),
    *('"quoted"', "it's", "50%", "%E4", "snake_case", "back\\slash", "_oversized", "zzz", "u4e2d"),
    *(
        "中",
        "中文",
        "春季促销活动报名",
        "618促销",
        "ＳＡＬＥ１２",
        "ﬁne",
        "、",
        "a\u3000b",
        "c\xa0d",
    ),
    *(
        "🎉",
        "🎉🎈🎁",
        "👩‍👩‍👧",
        "Straße",
        "STRASSE",
        "İx",
        "ıx",
        "ΟΔΟΣ",
        "CAFÉ",
        "cafe\u0301",
        "Ꭰꭰ",
    ),
]


@pytest.fixture(autouse=True)
def short_steps(monkeypatch):
    monkeypatch.setattr("hopline.links.store.search.FIRST_STEP", 2)
    monkeypatch.setattr("hopline.links.store.search.SEARCH_STEP", 40)
    monkeypatch.setattr("hopline.links.store.search._has_fewer", lambda *_: False)
    monkeypatch.setattr(steps, "LINKS_IN_A_STEP", 32)
    monkeypatch.setattr(writer, "CHARACTERS_IN_A_COMMIT", 2000)
    monkeypatch.setattr(writer, "PAUSE_BETWEEN_COMMITS", 0)


def catch_up(database):
    while IndexWriter(database).index_next():
        pass


def trash_of(services, database, clock):
    return TrashService(LinkStore(database), services.reader, 30 * DAY, clock)


def proposed(database, text):
    """Return the ids that the index proposes for a text, without those that it has not reached."""
    with database.reading() as connection:
        return reader.propose(connection, [text]).ids


async def pad(links, count=2 * tokens.BLOCK_SIZE):
    """Make more links, so that the earlier ones are in whole blocks."""
    return await create_all(links, [draft(f"{E}/hay", reuse=False)] * count)


def odd_text(dice, separators=(" ", "", "-", "/")):
    parts = [*dice.choices(WORDS, k=dice.randint(1, 3)), str(dice.randrange(10**5))]
    dice.shuffle(parts)
    return dice.choice(separators).join(parts)


def part_of(dice, text):
    start = dice.randrange(len(text))
    part = text[start : start + dice.choice([1, 2, 3, 5, 8, 12, 40])]
    return dice.choice([str, str, str.upper, str.lower])(part).strip()


def test_every_part_of_a_text_has_only_terms_that_its_tokens_meet():
    dice = random.Random(1)
    for _ in range(300):
        text = tokens.fold(odd_text(dice))
        held = tokens.tokens_of(tokens.document_of([], [], [text]))
        for start in range(len(text)):
            for end in range(start + 1, len(text) + 1, 2):
                if tokens.fold(part := text[start:end]) in text:
                    for term, is_prefix in tokens.terms_of([part]):
                        assert term in held or (
                            is_prefix and any(token.startswith(term) for token in held)
                        ), (text, part)


class Shuffler:
    """Makes and changes links at random, and remembers every text that any of them has had."""

    def __init__(self, services, database, clock):
        self.dice, self.texts, self.live = random.Random(7), [], []
        self._services, self._database, self._clock = services, database, clock

    def _text(self):
        self.texts.append(odd_text(self.dice))
        return self.texts[-1]

    def _code(self):
        word = self.dice.choice(["Spring_Sale", "go/docs", "活动", "Äpfel", "İx"])
        self.texts.append(f"{word}-{self.dice.randrange(10**6)}")
        return self.texts[-1]

    async def make(self, count):
        dice = self.dice
        for caller in (OPERATOR, Caller(7, "other", ALL)):
            self._clock.now += dice.choice([-5, 1])
            drafts = [
                draft(
                    f"{E}/{self._text()}",
                    code=dice.choice([None, self._code()]),
                    domain=dice.choice([None] * 5 + ["go.example"]),
                    title=dice.choice([None, self._text()]),
                    tags=dice.choice([[], ["print"], [self._text()[:30].strip()]]),
                    expires_at=dice.choice([None] * 5 + [self._clock() + DAY]),
                )
                for _ in range(count // 2)
            ]
            made = [each.link for each in await self._services.creator.create_many(caller, drafts)]
            self.live += [link.code for link in made if not link.domain_id]
            self.texts += [text for link in made[::4] for text in (link.code, link.options.url)]
            LinkStore(self._database).set_clicks([(dice.randrange(4), link.id) for link in made])

    async def change(self, count):
        editor, trash = self._services.editor, trash_of(self._services, self._database, self._clock)
        for number in range(count):
            code = self.live.pop(self.dice.randrange(len(self.live)))
            edit = [
                {"title": self._text()},
                {"url": f"{E}/{self._text()}", "enabled": False},
                {"aliases": [self._code()]},
                {"code": self._code()},
            ][number % 4]
            await editor.edit(OPERATOR, code, edit)
            if number % 3 == 0:
                await editor.delete(OPERATOR, code := edit.get("code", code))
                if number % 9 == 0:
                    await trash.restore(OPERATOR, code)
                elif number % 9 == 3 and "-" in code:
                    await self._services.creator.create(OPERATOR, draft(f"{E}/heir", code=code))

    def query(self):
        dice = self.dice
        recent = self.texts[-60:] if dice.random() < 0.4 else self.texts
        text = dice.choice(recent)
        words = [part_of(dice, text) for _ in range(dice.choice([1, 1, 2]))]
        return {
            "text": dice.choice([" ".join(words).strip() or "x"] * 19 + ["go.example"]),
            "sort": dice.choice(list(Sort)),
            "limit": dice.choice([7, 50]),
            "scope": dice.choice([EVERYONE] * 4 + [Scope.owner(7), Scope.owner(None)]),
            "tags": dice.choice([()] * 7 + [("print",)]),
            "domain_id": dice.choice([None] * 8 + [0, 1]),
            "state": dice.choice([None] * 8 + [State.ACTIVE, State.DISABLED]),
            "lifecycle": dice.choice([Lifecycle.PRESENT] * 4 + list(Lifecycle)),
        }


async def results(services, database, listing):
    """Return the pages of a search with their cursors, and what Shlink's API finds for its text."""
    pages, after = [], None
    while after or not pages:
        page = await services.reader.page(OPERATOR, LinkQuery(**listing, after=after))
        pages.append(([link.id for link in page.links], after := page.next_cursor))
    shlink, wanted = ShlinkQueries(database), ShlinkFilter(listing["scope"], text=listing["text"])
    ordering = Ordering(list(Column)[len(listing["text"]) % len(Column)], True)
    return pages, shlink.count(wanted), shlink.ids(wanted, ordering, 0, 1000)


@pytest.mark.also_sharded
async def test_a_search_finds_the_same_with_and_without_the_index(database, clock, monkeypatch):
    seen = Counter()

    def counting(connection, texts):
        candidates = reader.propose(connection, texts)
        seen["indexed"] += candidates is not None
        return candidates

    async def compare(count):
        for _ in range(count):
            listing, found = shuffler.query(), []
            for propose in (counting, lambda *_: None):
                monkeypatch.setattr("hopline.links.store.search.propose", propose)
                monkeypatch.setattr("hopline.shlink.store.propose", propose)
                found.append(await results(services, database, listing))
            assert found[0] == found[1], listing
            seen["found"] += bool(found[0][0][0][0])

    with open_link_services(database, clock) as services:
        await services.domains.add(OPERATOR, "go.example", {})
        shuffler = Shuffler(services, database, clock)
        await shuffler.make(120)
        IndexWriter(database).index_next()  # The index is partly filled.
        await shuffler.change(12)
        await compare(10)
        catch_up(database)
        await shuffler.make(20)
        await shuffler.change(12)  # These are in the tail.
        archive_ended(LinkStore(database), clock() + 2 * DAY, 10)
        await compare(15)
        catch_up(database)
        await compare(20)
    assert seen["indexed"] > 90
    assert seen["found"] > 15


async def test_the_index_proposes_one_block_for_a_rare_word_of_any_script(links, database):
    await pad(links)
    title = "春季促销 ＳＡＬＥ 🎉 Straße qz"
    link = await create(links, f"{E}/blog/pricing/7391456", code="Spring_Fair", title=title)
    await create_all(links, [draft(f"{E}/pricing/blog/{n}", code=f"c{n}") for n in range(40)])
    catch_up(database)
    for text in (
        "39145",
        "促销",
        "促",
        "季促销",
        "ｓａ",
        "🎉",
        "STRASSE",
        "g_fair",
        "blog/pricing",
    ):
        assert link.id in proposed(database, text), text
        assert await walk(links, text=text) == ["Spring_Fair"]
    for text in ("39145", "促", "🎉", "blog/pricing", "example.com/blog/pricing/7391456"):
        assert len(proposed(database, text)) == tokens.BLOCK_SIZE, text
    for text in ("7391457x", "秋", "促季", "🎈", "blog/example"):
        assert proposed(database, text) == [], text


async def test_a_link_that_was_edited_and_lost_its_code_is_found_in_the_trash(
    links, database, clock
):
    await create(links, code="first")
    await pad(links)
    catch_up(database)
    await links.edit("first", {"title": "zebra"})
    clock.now += 1
    await links.delete("first")
    clock.now += 1
    await create(links, code="first")
    for link in await pad(links, 3):  # These fill the search's first step.
        await links.delete(link.code)
    for _ in range(2):
        assert await walk(links, text="zebra", lifecycle=Lifecycle.DELETED) == ["first"]
        catch_up(database)


async def test_edits_that_the_feed_has_forgotten_are_found_and_indexed(links, database, clock):
    link = await create(links, code="a", title="okapi")
    await pad(links, 80)
    catch_up(database)
    await links.edit("a", {"title": "zebra"})
    await pad(links)
    ChangeFeed(database).prune(clock() + 1, 1000)
    while True:
        assert await walk(links, text="zebra") == ["a"]
        if not IndexWriter(database).index_next():
            break
    assert (link.id in proposed(database, "zebra"), proposed(database, "okapi")) == (True, [])


async def test_a_block_with_too_much_text_is_proposed_for_every_search(links, database):
    dice = random.Random(1)
    urls = [f"{E}/{dice.randbytes(3900).hex()}" for _ in range(2 * tokens.BLOCK_SIZE)]
    made = await create_all(links, [draft(url) for url in urls])
    await pad(links)
    catch_up(database)
    assert made[20].id in proposed(database, "absent")
    assert await walk(links, text=urls[20][-12:]) == [made[20].code]


async def test_a_worker_that_was_overtaken_writes_nothing(links, database, monkeypatch):
    link = await create(links, code="a", title="okapi")
    await pad(links)
    catch_up(database)
    await links.edit("a", {"title": "zebra"})
    slow, writes = IndexWriter(database), []
    monkeypatch.setattr(slow, "_write", writes.append)
    slow.index_next()
    await links.edit("a", {"title": "tapir"})
    catch_up(database)
    with pytest.raises(writer._OvertakenError):
        IndexWriter(database)._write(writes[0])
    assert (link.id in proposed(database, "tapir"), proposed(database, "zebra")) == (True, [])


async def test_a_link_that_leaves_the_trash_leaves_the_index(links, database, clock):
    await create(links, code="a", title="okapi")
    await pad(links)
    await links.delete("a")
    catch_up(database)
    assert proposed(database, "okapi")
    clock.now += 2
    TrashEmptying(LinkStore(database), 1, clock).empty_trash()
    catch_up(database)
    assert proposed(database, "okapi") == []


def index_bytes(database, tmp_path):
    """Return the files that hold the index, as they are on disk."""
    if database.is_local:
        return b"".join(file.read_bytes() for file in tmp_path.glob("links.db*"))
    with database.reading() as connection:
        run = connection.exec_driver_sql
        if connection.dialect.name == "postgresql":
            run("CHECKPOINT")
            file = "pg_relation_filepath('search_index_by_token')"
            return run(f"SELECT pg_read_binary_file({file})").scalar_one()
        # InnoDB shows what a full-text index holds, in memory and on disk, deleted rows included.
        name = run("SELECT DATABASE()").scalar_one()
        run(f"SET GLOBAL innodb_ft_aux_table = '{name}/search_index'")
        parts = ("information_schema.innodb_ft_index_" + part for part in ("cache", "table"))
        return repr([run(f"SELECT word FROM {part}").all() for part in parts]).encode()


def jobs_of(database, clock, tmp_path):
    def scrub():
        if database.is_local:
            sqlite_files.scrub(tmp_path / "links.db")

    return SearchIndexing(IndexWriter(database), scrub, database.is_local, clock)


async def test_an_erased_link_leaves_no_word_of_any_version_in_the_index(
    database, clock, tmp_path, monkeypatch
):
    monkeypatch.setattr(engines.SqliteIndex, "PAGES_IN_A_MERGE", 1)
    jobs, index = jobs_of(database, clock, tmp_path), IndexWriter(database)
    with open_link_services(database, clock) as services:
        filler = [draft(f"{E}/{n * 7919**3}", code=f"c{n}") for n in range(200)]
        await services.creator.create_many(OPERATOR, [draft(code="a", title="xqokapi"), *filler])
        catch_up(database)
        await services.editor.edit(OPERATOR, "a", {"title": "xqzebra"})
        catch_up(database)
        words = (b"okapi", b"zebra")
        assert all(word in index_bytes(database, tmp_path) for word in words)
        await trash_of(services, database, clock).erase(OPERATOR, "a")
        catch_up(database)
        while index.due_purge():
            jobs.purge_search_index()
            await services.creator.create_many(OPERATOR, [draft(reuse=False)] * 16)
            catch_up(database)
    assert not any(word in index_bytes(database, tmp_path) for word in words)
    assert 2 in proposed(database, "c0")


async def index_a_secret(services, database):
    """Index a link whose title has the word `okapi`, among others."""
    secret = draft(code="a", title="xqokapi")
    await services.creator.create_many(OPERATOR, [secret, *wordy(random.Random(1), 100)])
    catch_up(database)


def run_purge(jobs):
    """Run the job to the end of a purge, and return the seconds of its rest."""
    while (pause := jobs.purge_search_index()) == SHORT_PAUSE:
        pass
    return pause


async def test_on_a_server_an_erasure_does_not_wait_out_the_rest_after_other_purges(
    postgresql, clock, tmp_path, monkeypatch
):
    monkeypatch.setattr(writer, "REWRITES_BEFORE_A_PURGE", 1)
    monkeypatch.setattr("hopline.links.jobs.REST_FOR_EACH_SECOND_OF_PURGING", 0)
    with postgresql.emptied_database() as database, open_link_services(database, clock) as services:
        jobs = jobs_of(database, clock, tmp_path)
        await index_a_secret(services, database)
        for tag, stays_due in (("one", False), ("two", True)):
            await services.editor.edit(OPERATOR, "a", {"tags": [tag]})
            catch_up(database)
            assert run_purge(jobs) <= MINUTE
            assert bool(IndexWriter(database).due_purge()) == stays_due
        await trash_of(services, database, clock).erase(OPERATOR, "a")
        catch_up(database)
        assert run_purge(jobs) == MINUTE
        assert b"okapi" not in index_bytes(database, tmp_path)


async def test_the_index_is_searched_and_purged_through_a_pooler(postgresql, clock, tmp_path):
    with (
        postgresql.emptied_database(),
        pgbouncer(postgresql) as pooler,
        database_at(through(pooler, postgresql, postgresql.reused_url)) as database,
        open_link_services(database, clock) as services,
    ):
        await index_a_secret(services, database)
        assert 1 in proposed(database, "okapi")
        await trash_of(services, database, clock).erase(OPERATOR, "a")
        catch_up(database)
        run_purge(jobs_of(database, clock, tmp_path))
        assert b"okapi" not in index_bytes(database, tmp_path)


@pytest.mark.parametrize("is_offline", [False, True])
async def test_an_erasure_does_not_wait_for_the_rest_of_the_index(
    sqlite, clock, tmp_path, is_offline
):
    jobs = jobs_of(sqlite, clock, tmp_path)
    with open_link_services(sqlite, clock) as services:
        await index_a_secret(services, sqlite)
        await services.creator.create_many(OPERATOR, wordy(random.Random(2), 200))
        await trash_of(services, sqlite, clock).erase(OPERATOR, "a")
    if is_offline:
        jobs.finish_erasures()
    else:
        jobs.index_links()
        run_purge(jobs)
    assert b"okapi" not in index_bytes(sqlite, tmp_path)
    assert IndexWriter(sqlite).backlog() > 100


async def test_an_index_that_has_become_unusable_keeps_no_erased_word_and_can_be_built_again(
    database, clock, tmp_path, monkeypatch
):
    jobs = jobs_of(database, clock, tmp_path)
    with open_link_services(database, clock) as services:
        await index_a_secret(services, database)
        await services.creator.create_many(OPERATOR, [draft(code="b", title="zebra")])
        assert b"okapi" in index_bytes(database, tmp_path)
        with monkeypatch.context() as broken, database.reading() as connection:
            broken.setattr(type(engines.index_of(connection)), "obstacle", lambda *_: "unusable")
            await trash_of(services, database, clock).erase(OPERATOR, "a")
            catch_up(database)
            run_purge(jobs)
            assert b"okapi" not in index_bytes(database, tmp_path)
            catch_up(database)
            assert not IndexWriter(database).due_purge()
            for table in (schema.search_blocks, schema.search_removals):
                assert connection.execute(sa.select(table)).all() == []
        database.close()  # An obstacle ends only with a restart, which ends all connections.
        await services.creator.create_many(OPERATOR, wordy(random.Random(2), 32))
    catch_up(database)
    assert (len(proposed(database, "zebra")), proposed(database, "okapi")) == (16, [])


def wordy(dice, count):
    """Return drafts of links that each fill about a tenth of a page of SQLite's index."""
    return [draft(f"{E}/{dice.randbytes(20).hex()}") for _ in range(count)]


def purge(database):
    for _ in IndexWriter(database).purge():
        pass
    catch_up(database)


async def test_a_purge_leaves_no_erased_word_however_the_index_has_grown(
    sqlite, clock, tmp_path, monkeypatch
):
    monkeypatch.setattr(steps, "LINKS_IN_A_STEP", 1000)
    monkeypatch.setattr(writer, "CHARACTERS_IN_A_COMMIT", 10**6)
    dice = random.Random(1)
    growth = {"okapi": 16, "zebra": 96, "tapir": 16, "hyrax": 16, "lemur": 400}
    with open_link_services(sqlite, clock) as services:
        for word, count in growth.items():
            # The index stores a token without what it shares with the one before.
            secret = draft(code=f"after{word[0]}", title=f"xqxq{word}")
            await services.creator.create_many(OPERATOR, [secret, *wordy(dice, count)])
            catch_up(sqlite)
            assert proposed(sqlite, word)
            await trash_of(services, sqlite, clock).erase(OPERATOR, secret.code)
            catch_up(sqlite)
            purge(sqlite)
            sqlite_files.scrub(tmp_path / "links.db")
            assert word.encode() not in index_bytes(sqlite, tmp_path)


async def test_the_index_outlasts_a_thousand_purges(sqlite, clock):
    with open_services(sqlite, clock) as (links, _):
        link = await create(links, code="a")
        await create_all(links, wordy(random.Random(1), 64))
        catch_up(sqlite)
        with sqlite.writing() as connection:
            run = connection.exec_driver_sql
            for number in range(1, 998):  # Each adds as many levels as a purge does.
                run("INSERT INTO search_index (rowid, tokens) VALUES (?, '_worn')", (-1 - number,))
                run("INSERT INTO search_index (search_index) VALUES ('optimize')")
        for title in ("okapi", "zebra", "tapir", "hyrax", "lemur"):
            await links.edit("a", {"title": title})
            catch_up(sqlite)
            purge(sqlite)
            assert link.id in proposed(sqlite, title)


async def test_a_search_misses_nothing_if_a_purge_empties_the_index_meanwhile(
    sqlite, clock, monkeypatch
):
    def after_a_purge(*lookup):
        for _ in IndexWriter(sqlite).purge():
            pass
        return look_up(*lookup)

    look_up = reader._blocks_with
    monkeypatch.setattr(reader, "_blocks_with", after_a_purge)
    with open_services(sqlite, clock) as (links, _):
        await create(links, code="a", title="okapi")
        await pad(links)
        catch_up(sqlite)
        assert await walk(links, text="okapi") == ["a"]


async def test_a_purge_that_two_workers_note_hides_no_later_erasure(sqlite, clock, monkeypatch):
    monkeypatch.setattr(writer, "REWRITES_BEFORE_A_PURGE", 1)
    index = IndexWriter(sqlite)
    with open_link_services(sqlite, clock) as services:
        await services.creator.create_many(
            OPERATOR, [draft(code="a"), *wordy(random.Random(1), 32)]
        )
        catch_up(sqlite)
        await services.editor.edit(OPERATOR, "a", {"title": "zebra"})
        catch_up(sqlite)
        for due in [index.due_purge()] * 2:
            index.note_purge(due)
        await trash_of(services, sqlite, clock).erase(OPERATOR, "a")
    catch_up(sqlite)
    assert index.due_purge().erasures == 1


async def test_without_an_index_a_search_reads_every_link(sqlite, clock, monkeypatch):
    monkeypatch.setattr(engines.SqliteIndex, "obstacle", lambda *_: "this SQLite lacks FTS5")
    with open_services(sqlite, clock) as (links, _):
        await create(links, code="a", title="okapi")
        await pad(links)
        catch_up(sqlite)
        assert await walk(links, text="okapi") == ["a"]
    assert not IndexWriter(sqlite).has_begun()
