"""Turns a `ClickFilter` into SQL for ClickHouse.

Text from users is always bound as a parameter. Only numbers are written into the SQL.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from hopline.clicks.clickhouse.database import ClickHouse
from hopline.clicks.clickhouse.tables import (
    CLICKS,
    ERASED_LINKS,
    IS_CLICK,
    IS_COUNTED,
    MIRRORED_LINKS,
)
from hopline.clicks.models.reports import ClickFilter
from hopline.core.clock import DAY, HOUR, MICROSECONDS, microseconds

# Up to this many link ids are written into the SQL. More are sent as an external table.
MAX_LISTED_LINKS = 100

IS_PERSON = f"({IS_CLICK} AND bots = 0)"


class FilteredQuery:
    """Runs queries that read a filter's clicks and summaries from the view `filtered`.

    `scope` is the condition on links and time, and `details` is that on the rest, or empty.
    """

    def __init__(self, server: ClickHouse, click_filter: ClickFilter) -> None:
        self._server = server
        self._links = _links(server, click_filter)
        self._names = {dimension.value: name for dimension, name in click_filter.filters.items()}
        self.scope = " AND ".join([self._links.condition, *time_conditions(click_filter)])
        self.details = " AND ".join(_detail_conditions(click_filter))

    def view(self, condition: str = "1") -> str:
        """Return the `WITH` clause that defines `filtered`, narrowed by a further condition."""
        is_wanted = f"{IS_CLICK} AND {self.details}" if self.details else IS_COUNTED
        return (
            f"WITH filtered AS (SELECT *, day, hour FROM {self._server.source(CLICKS)} FINAL "
            f"WHERE {self.scope} AND {is_wanted} AND ({condition}))"
        )

    def rows(self, query: str) -> Sequence[Sequence[Any]]:
        return self._server.rows(
            f"{self.view()} {query}",
            {**self._names, **self._links.parameters},
            {"link_id": self._links.given} if self._links.given else None,
        )


class _Links(NamedTuple):
    """The condition that a row belongs to one of some links, with the data that it refers to."""

    condition: str
    parameters: Mapping[str, list[str]] = {}
    given: Sequence[int] = ()


def _links(server: ClickHouse, click_filter: ClickFilter) -> _Links:
    if labels := click_filter.labels:
        choices = {f"labels_{index}": list(choice) for index, choice in enumerate(labels.choices)}
        conditions = "".join(f" AND hasAny(labels, {{{name}:Array(String)}})" for name in choices)
        labelled = (
            f"SELECT link_id FROM {server.source(MIRRORED_LINKS)} FINAL "
            f"WHERE generation = {labels.generation:d}{conditions}"
        )
        return _Links(f"link_id IN ({labelled})", choices)
    if click_filter.link_ids is not None:
        return _among(click_filter.link_ids)
    erased = _among(click_filter.erased_ids)
    is_listed = f"link_id IN (SELECT link_id FROM {server.source(ERASED_LINKS)})"
    return erased._replace(condition=f"NOT ({erased.condition} OR {is_listed})")


def _among(ids: Sequence[int]) -> _Links:
    if len(ids) > MAX_LISTED_LINKS:
        return _Links("link_id IN given", given=ids)
    return _Links(is_one_of("link_id", ids))


def is_one_of(column: str, numbers: Collection[int]) -> str:
    """Return the SQL condition that a column has one of some numbers."""
    return f"{column} IN ({', '.join(f'{each:d}' for each in numbers)})" if numbers else "0"


def time_conditions(click_filter: ClickFilter) -> list[str]:
    """Return the SQL conditions for a filter's range."""
    conditions = []
    if click_filter.start is not None:
        conditions.append(_bound(">=", microseconds(click_filter.start)))
    if click_filter.end is not None:
        conditions.append(_bound("<=", microseconds(click_filter.end) - 1))
    return conditions


def _detail_conditions(click_filter: ClickFilter) -> list[str]:
    conditions = [
        f"{_lower(dimension)} = {_lower(f'{{{dimension}:String}}')}"
        for dimension in click_filter.filters
    ]
    if click_filter.arm is not None:
        conditions.append(f"arm = {click_filter.arm:d}")
    if click_filter.rules:
        conditions.append(is_one_of("rule", click_filter.rules))
    return conditions


def _bound(comparison: str, microsecond: int) -> str:
    """Return SQL that bounds the time in each column of the key, so that the index is used."""
    lengths = {"day": DAY * MICROSECONDS, "hour": HOUR * MICROSECONDS, "microsecond": 1}
    return " AND ".join(
        f"{column} {comparison} {microsecond // length}" for column, length in lengths.items()
    )


def _lower(text: str) -> str:
    """Return SQL that lowers text letter by letter, as DuckDB does.

    ClickHouse's own function treats two letters differently, so they are replaced first.
    """
    return f"lowerUTF8(replaceAll(replaceAll({text}, 'İ', 'i'), 'Σ', 'σ'))"


def step_of(length: int) -> str:
    """Return SQL for the second at which a click's step of `length` seconds begins."""
    return f"intDiv(microsecond, {length * MICROSECONDS}) * {length}"
