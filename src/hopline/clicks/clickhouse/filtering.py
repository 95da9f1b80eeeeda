"""Turns a `ClickFilter` into SQL for ClickHouse.

Text from users is always bound as a parameter. Only numbers are written into the SQL.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from hopline.clicks.clickhouse.database import ClickHouse
from hopline.clicks.clickhouse.labels import selection_of
from hopline.clicks.clickhouse.tables import (
    CLICKS,
    ERASED_LINKS,
    IS_CLICK,
    IS_COUNTED,
)
from hopline.clicks.models.reports import ClickFilter
from hopline.core.clock import DAY, HOUR, MICROSECONDS, microseconds

# Up to this many link ids are written into the SQL. More are sent as an external table.
MAX_LISTED_LINKS = 100

IS_PERSON = f"({IS_CLICK} AND bots = 0)"

_DAY = DAY * MICROSECONDS
_HOUR = HOUR * MICROSECONDS


class FilteredQuery:
    """Runs queries that read a filter's clicks and summaries from the view `filtered`.

    `scope` is the condition on links and time, and `details` is that on the rest, or empty.
    `is_wanted` is `details` together with the condition that a row counts.
    """

    def __init__(self, server: ClickHouse, click_filter: ClickFilter) -> None:
        self._server = server
        self._links = _links(server, click_filter)
        names = {dimension.value: name for dimension, name in click_filter.filters.items()}
        self.parameters = {**names, **self._links.parameters}
        self.scope = " AND ".join([self._links.condition, *time_conditions(click_filter)])
        self.details = " AND ".join(_detail_conditions(click_filter))
        self.is_wanted = f"{IS_CLICK} AND {self.details}" if self.details else IS_COUNTED

    def view(self, condition: str = "1") -> str:
        """Return the `WITH` clause that defines `filtered`, narrowed by a further condition."""
        return f"WITH filtered AS ({self.select(condition)})"

    def select(self, condition: str) -> str:
        """Return the query for the filter's rows that meet a further condition."""
        return (
            f"SELECT *, day, hour FROM {self._server.source(CLICKS)} FINAL "
            f"WHERE {self.scope} AND {self.is_wanted} AND ({condition})"
        )

    def rows(self, query: str) -> Sequence[Sequence[Any]]:
        return self._server.rows(
            f"{self.view()} {query}",
            self.parameters,
            {"link_id": self._links.given} if self._links.given else None,
        )


class _Links(NamedTuple):
    """The condition that a row belongs to one of some links, with the data that it refers to."""

    condition: str
    parameters: Mapping[str, list[str]] = {}
    given: Sequence[int] = ()


def _links(server: ClickHouse, click_filter: ClickFilter) -> _Links:
    if click_filter.labels:
        query, parameters, _ = selection_of(server, click_filter.labels)
        return _Links(f"link_id IN (SELECT link_id FROM ({query}))", parameters)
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


def time_conditions(click_filter: ClickFilter, has_days: bool = True) -> list[str]:
    """Return the SQL conditions for a filter's range.

    If the table has the columns `day` and `hour` in its key, they are bounded too. That is only a
    hint for the index, because testing them in every row would cost more than reading it.
    """
    bounds = {}
    if click_filter.start is not None:
        bounds[">="] = microseconds(click_filter.start)
    if click_filter.end is not None:
        bounds["<="] = microseconds(click_filter.end) - 1
    # Comparing with an unsigned number, which a bare literal would be, is several times slower.
    conditions = [f"microsecond {sign} toInt64({time:d})" for sign, time in bounds.items()]
    if has_days:
        conditions += [
            f"indexHint(day {sign} {time // _DAY:d} AND hour {sign} {time // _HOUR:d})"
            for sign, time in bounds.items()
        ]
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


def _lower(text: str) -> str:
    """Return SQL that lowers text letter by letter, as DuckDB does.

    ClickHouse's own function treats two letters differently, so they are replaced first.
    """
    return f"lowerUTF8(replaceAll(replaceAll({text}, 'İ', 'i'), 'Σ', 'σ'))"


def step_of(length: int) -> str:
    """Return SQL for the second at which a click's step of `length` seconds begins."""
    return f"intDiv(microsecond, {length * MICROSECONDS}) * {length}"
