"""Stores blocks' tokens in each engine's own full-text index, in the table `search_index`.

That is FTS5 on SQLite, a GIN index on PostgreSQL, and a FULLTEXT index on MySQL and MariaDB. None
needs an extension, because the tokens come ready from `tokens.py`.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

import sqlalchemy as sa

from hopline.links.store.text_index.progress import rewind, start_again
from hopline.links.store.text_index.tokens import Term, tokens_of
from hopline.storage.database import Database

Documents = Mapping[int, str]  # by block

_INDEX = sa.table("search_index", sa.column("block"), sa.column("tokens"))
_LAST_CHARACTER = "\U0010ffff"


class FullTextIndex(Protocol):
    """What differs between the engines' full-text indexes."""

    def obstacle(self, connection: sa.Connection) -> str | None:
        """Return why the index cannot be used and what to do about it, or None if it can."""

    def create(self, connection: sa.Connection) -> None:
        """Make what the migration has not made."""

    def replace(self, connection: sa.Connection, old: Documents, new: Documents) -> None:
        """Remove some documents, given as they were added, and add others."""

    def blocks_with(self, connection: sa.Connection, term: Term, limit: int) -> list[int]:
        """Return up to `limit` blocks that have a term. A block may come more than once."""

    def purge(self, database: Database) -> Iterator[None]:
        """Rewrite the index without the tokens of removed documents, in steps if possible."""

    def clear(self, database: Database) -> None:
        """Remove all documents and their tokens, in a way that works despite any obstacle."""


class SqliteIndex:
    """A contentless FTS5 table, which stores only which blocks have each token."""

    PAGES_IN_A_MERGE = 200
    # FTS5 may put all of a smaller index on the level of the newest segment.
    MIN_PAGES = 8
    # In SQLite 3.40, every full merge adds two levels of two bytes each, and an index with over
    # 2,000 levels counts as corrupt. Only emptying the index removes them.
    MAX_LEVELS_BYTES = 3000

    def obstacle(self, connection: sa.Connection) -> str | None:
        if connection.exec_driver_sql("SELECT sqlite_compileoption_used('ENABLE_FTS5')").scalar():
            return None
        return "this Python's SQLite lacks FTS5; use a Python from your system or from python.org"

    def create(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql(
            "CREATE VIRTUAL TABLE IF NOT EXISTS search_index USING fts5(tokens, content = '', "
            "detail = none, columnsize = 0, tokenize = \"ascii tokenchars '_'\")"
        )
        connection.exec_driver_sql(
            "CREATE VIRTUAL TABLE IF NOT EXISTS search_index_terms "
            "USING fts5vocab(search_index, instance)"
        )
        # Merging 8 segments at a time, and not 4, saves a fifth of the work. `purge` merges any 2.
        for setting in (("automerge", 8), ("crisismerge", 32), ("usermerge", 2)):
            self._command(connection, *setting)

    def replace(self, connection: sa.Connection, old: Documents, new: Documents) -> None:
        remove = "INSERT INTO search_index (search_index, rowid, tokens) VALUES ('delete', ?, ?)"
        add = "INSERT INTO search_index (rowid, tokens) VALUES (?, ?)"
        for statement, documents in ((remove, old), (add, new)):
            # FTS5 starts a new segment whenever a rowid is lower than the one before.
            if rows := [(each, " ".join(tokens_of(documents[each]))) for each in sorted(documents)]:
                connection.exec_driver_sql(statement, rows)

    def blocks_with(self, connection: sa.Connection, term: Term, limit: int) -> list[int]:
        # MATCH would merge the lists of all tokens with a prefix before it returns the first block.
        query = "SELECT doc FROM search_index_terms WHERE term >= ? AND term <= ? LIMIT ?"
        last = term.text + _LAST_CHARACTER * 3 if term.is_prefix else term.text
        return list(connection.exec_driver_sql(query, (term.text, last, limit)).scalars())

    def purge(self, database: Database) -> Iterator[None]:
        yield from self._merges(database, then=self._begin_full_merge)
        yield from self._merges(database)

    def clear(self, database: Database) -> None:
        # Without FTS5, the table can be neither emptied nor dropped. So its own tables get what
        # FTS5's `delete-all` writes: no averages, and a structure with only its cookie.
        with database.writing() as connection:
            run = connection.exec_driver_sql
            cookie = run("SELECT block FROM search_index_data WHERE id = 10").scalar_one()[:4]
            run("DELETE FROM search_index_idx")
            run("DELETE FROM search_index_data")
            run("INSERT INTO search_index_data VALUES (1, x''), (10, ?)", (cookie + bytes(3),))
            start_again(connection)

    def _merges(
        self, database: Database, then: Callable[[sa.Connection], None] | None = None
    ) -> Iterator[None]:
        """Merge until no level has two segments. `then` runs in the last transaction."""
        while True:
            with database.writing() as connection:
                before = self._rows_written(connection)
                self._command(connection, "merge", self.PAGES_IN_A_MERGE)
                if self._rows_written(connection) - before < 2:
                    if then:
                        then(connection)
                    return
            yield

    def _begin_full_merge(self, connection: sa.Connection) -> None:
        """Begin to merge all segments into one on a new top level, or else empty the index.

        FTS5 drops removed tokens only on its top level, and moves segments there only if they are
        on several levels. So a small segment is added first, which lands on the lowest one.
        """
        if self._is_unfit_for_full_merge(connection):
            connection.exec_driver_sql(
                "INSERT INTO search_index (search_index) VALUES ('delete-all')"
            )
            start_again(connection)
            return
        filler = {-1: "\n_filler "}  # No search has this token.
        self.replace(connection, {}, filler)
        self.replace(connection, filler, {})
        # A negative number begins a merge of all segments, and a positive one goes on with it.
        self._command(connection, "merge", -self.PAGES_IN_A_MERGE)

    def _is_unfit_for_full_merge(self, connection: sa.Connection) -> bool:
        pages, levels_bytes = connection.exec_driver_sql(
            "SELECT (SELECT count(*) FROM (SELECT 1 FROM search_index_data LIMIT ?)), "
            "length(block) FROM search_index_data WHERE id = 10",  # the row that lists the levels
            (self.MIN_PAGES,),
        ).one()
        return bool(pages < self.MIN_PAGES or levels_bytes > self.MAX_LEVELS_BYTES)

    def _command(self, connection: sa.Connection, name: str, value: int) -> None:
        statement = "INSERT INTO search_index (search_index, rank) VALUES (?, ?)"
        connection.exec_driver_sql(statement, (name, value))

    def _rows_written(self, connection: sa.Connection) -> int:
        return int(connection.exec_driver_sql("SELECT total_changes()").scalar_one())


class PostgresIndex:
    """A GIN index of a `tsvector`. Casts take the tokens as they are, without a parser."""

    def obstacle(self, connection: sa.Connection) -> str | None:
        return None

    def create(self, connection: sa.Connection) -> None:
        pass

    def replace(self, connection: sa.Connection, old: Documents, new: Documents) -> None:
        connection.execute(_INDEX.delete().where(_INDEX.c.block.in_([*old, *new])))
        connection.exec_driver_sql(
            "INSERT INTO search_index SELECT block, CAST(tokens AS tsvector) "
            "FROM unnest(CAST(%s AS bigint[]), CAST(%s AS text[])) AS given (block, tokens)",
            (list(new), [_in_ascii(" ".join(tokens_of(each))) for each in new.values()]),
        )

    def blocks_with(self, connection: sa.Connection, term: Term, limit: int) -> list[int]:
        query = "SELECT block FROM search_index WHERE tokens @@ CAST(%s AS tsquery) LIMIT %s"
        wanted = _in_ascii(term.text) + (":*" if term.is_prefix else "")
        driver: Any = connection.connection.driver_connection
        with driver.transaction():
            # The planner takes every prefix to be common, and would read the table instead.
            connection.exec_driver_sql("SET LOCAL enable_seqscan = off")
            return list(connection.exec_driver_sql(query, (wanted, limit)).scalars())

    def purge(self, database: Database) -> Iterator[None]:
        # VACUUM removes a token's rows from a GIN index, but never the token.
        with database.read_without_timeout() as connection:
            driver: Any = connection.connection.driver_connection
            driver.autocommit = True  # CONCURRENTLY refuses to run in a transaction.
            try:
                for leftover in ("ccnew", "ccold"):  # of a rebuild that was cut off
                    connection.exec_driver_sql(
                        f"DROP INDEX CONCURRENTLY IF EXISTS search_index_by_token_{leftover}"
                    )
                connection.exec_driver_sql("REINDEX INDEX CONCURRENTLY search_index_by_token")
            finally:
                if not driver.closed:
                    driver.autocommit = False
        yield

    def clear(self, database: Database) -> None:
        _truncate(database)


class MySqlIndex:
    """InnoDB's FULLTEXT index with the plain parser, which MariaDB has too."""

    # This keeps every token above the least length that is indexed, and off the list of stopwords.
    PADDING = "zzz"
    SHORTEST, LONGEST = 4, 64  # characters in a token

    def obstacle(self, connection: sa.Connection) -> str | None:
        query = "SELECT @@innodb_ft_min_token_size, @@innodb_ft_max_token_size"
        shortest, longest = connection.exec_driver_sql(query).one()
        if shortest <= self.SHORTEST and longest >= self.LONGEST:
            return None
        return (
            "the server leaves words out of full-text indexes; set innodb_ft_min_token_size to 3 "
            "and innodb_ft_max_token_size to 84"
        )

    def create(self, connection: sa.Connection) -> None:
        pass

    def replace(self, connection: sa.Connection, old: Documents, new: Documents) -> None:
        connection.execute(_INDEX.delete().where(_INDEX.c.block.in_([*old, *new])))
        rows = [(block, self._spelt(*set(tokens_of(each)))) for block, each in new.items()]
        if rows:
            connection.exec_driver_sql("INSERT INTO search_index VALUES (%s, %s)", rows)

    def blocks_with(self, connection: sa.Connection, term: Term, limit: int) -> list[int]:
        query = (
            "SELECT block FROM search_index "
            "WHERE MATCH (tokens) AGAINST (%s IN BOOLEAN MODE) LIMIT %s"
        )
        wanted = self._spelt(term.text) + ("*" if term.is_prefix else "")
        return list(connection.exec_driver_sql(query, (wanted, limit)).scalars())

    def purge(self, database: Database) -> Iterator[None]:
        # InnoDB only notes which rows were deleted, and every search reads those notes.
        with database.read_without_timeout() as connection:
            connection.exec_driver_sql("ALTER TABLE search_index FORCE")
        yield

    def clear(self, database: Database) -> None:
        _truncate(database)

    def _spelt(self, *tokens: str) -> str:
        return _in_ascii(self.PADDING + f" {self.PADDING}".join(tokens))


def _truncate(database: Database) -> None:
    """Empty a server's index. MySQL commits each of these statements, so their order matters."""
    with database.read_without_timeout() as connection:
        rewind(connection)
        # A document that outlasted its tokens would never be indexed again.
        connection.exec_driver_sql("TRUNCATE search_blocks")
        connection.exec_driver_sql("TRUNCATE search_index")


def _in_ascii(tokens: str) -> str:
    """Spell characters outside ASCII like `_u4e2d`, so that no server's locale splits a token."""
    return tokens.encode("unicode_escape").decode().replace("\\", "_")


_BY_DIALECT: dict[str, FullTextIndex] = {
    "sqlite": SqliteIndex(),
    "postgresql": PostgresIndex(),
    "mysql": MySqlIndex(),
}


def index_of(connection: sa.Connection) -> FullTextIndex:
    """Return the full-text index of the connection's engine."""
    return _BY_DIALECT[connection.dialect.name]
