"""The types for clicks on their way into the click store.

Clicks travel in batches and are laid out in columns, so that most work is done once for each column
or each distinct value, and not once for each click.
"""

from array import array
from collections.abc import Callable, Hashable, Iterable, Sequence, Set, Sized
from dataclasses import dataclass
from itertools import compress
from operator import itemgetter
from typing import Any, Generic, NamedTuple, TypeVar
from uuid import UUID, uuid4

import msgspec

from hopline.core import headers
from hopline.core.errors import UnavailableError
from hopline.core.text import as_line
from hopline.links.utm import read_utm

BATCH_FORMAT = 1
MAX_HEADER_BYTES = 512
MAX_UTM_LENGTH = 200

# One row of a `Batch`: the time, the link's id, the packed IP address, the User-Agent, Referer and
# country headers, and the id of the split's variant.
Click = tuple[float, int, bytes, bytes, bytes, bytes, int]
CLICK_FIELDS = 7
# What an edge knows beyond a `Click`. For most visits that is the Accept-Language header alone.
# Others add whether the visit is a scan, the id of the rule, and a forwarded query with UTM values.
VisitDetails = bytes | tuple[bytes, bool, int, str]
# A `Click` as an edge records it, with its details and the `stamped_parameters` of its target.
EdgeClick = tuple[float, int, bytes, bytes, bytes, bytes, int, VisitDetails, bytes]

Value = TypeVar("Value", bound=Hashable)
Other = TypeVar("Other", bound=Hashable)


class DictColumn(msgspec.Struct, Generic[Value], frozen=True, array_like=True):
    """A dictionary-encoded column, for data with few distinct values.

    Row `i` holds `values[indexes[i]]`.
    """

    values: list[Value]
    indexes: list[int]

    @classmethod
    def of(cls, column: Sequence[Value]) -> "DictColumn[Value]":
        """Encode a plain column."""
        if column and column.count(column[0]) == len(column):
            return cls([column[0]], [0] * len(column))
        index_of = {value: index for index, value in enumerate(dict.fromkeys(column))}
        return cls(list(index_of), list(map(index_of.__getitem__, column)))

    @classmethod
    def joined(cls, columns: Iterable["DictColumn[Value]"]) -> "DictColumn[Value]":
        """Concatenate columns into one, in which equal values share an entry."""
        index_of: dict[Value, int] = {}
        indexes: list[int] = []
        for column in columns:
            new_indexes = [index_of.setdefault(value, len(index_of)) for value in column.values]
            indexes += DictColumn(new_indexes, column.indexes).rows()
        return cls(list(index_of), indexes)

    def map(self, function: Callable[[Value], Other]) -> "DictColumn[Other]":
        """Transform the column, with one call of `function` for each entry in `values`."""
        return DictColumn(list(map(function, self.values)), self.indexes)

    def rows(self) -> Sequence[Value]:
        """Return the value of each row."""
        if len(self.values) == 1 or len(self.indexes) < 2:
            return [self.values[index] for index in self.indexes[:1]] * len(self.indexes)
        # This is the quickest way to pick many items, but it gives a tuple only for two or more.
        rows: tuple[Value, ...] = itemgetter(*self.indexes)(self.values)
        return rows

    def only(self, are_kept: Sequence[bool]) -> "DictColumn[Value]":
        """Return some of the rows, without the values that only the others had."""
        return DictColumn.of(list(compress(self.rows(), are_kept)))


class UtmStamp(NamedTuple):
    """The UTM values of the target that a click went to."""

    source: str = ""
    medium: str = ""
    campaign: str = ""

    @classmethod
    def of(cls, url: str) -> "UtmStamp":
        """Return a URL's values, each as one line of at most `MAX_UTM_LENGTH` characters."""
        return cls(*(as_line(value[:MAX_UTM_LENGTH]) for value in read_utm(url)[:3]))


# The names of the parameters that make up a `UtmStamp`.
STAMPED_NAMES = tuple(f"utm_{name}".encode() for name in UtmStamp._fields)


def stamped_parameters(target: bytes) -> bytes:
    """Return the part of a target's query that a `UtmStamp` is read from, still encoded.

    The rest is left out, because it may be personal, and differs among the links of a campaign.
    """
    if b"utm_" not in target:
        return b""
    parameters = target.partition(b"#")[0].partition(b"?")[2].split(b"&")
    return b"&".join([each for each in parameters if each.partition(b"=")[0] in STAMPED_NAMES])


class RawVisit(NamedTuple):
    """The `VisitDetails` of a click in a batch."""

    languages: bytes  # the Accept-Language header
    is_scan: bool = False
    rule: int = 0
    forwarded: UtmStamp | None = None  # the values in the query that the link forwarded

    @classmethod
    def of(cls, details: VisitDetails) -> "RawVisit":
        if isinstance(details, bytes):
            return cls(details[: headers.MAX_BYTES])
        languages, is_scan, rule, query = details
        forwarded = UtmStamp.of(f"?{query}") if query else None
        return cls(languages[: headers.MAX_BYTES], is_scan, rule, forwarded)


class Batch(msgspec.Struct, frozen=True, omit_defaults=True, tag_field="format", tag=BATCH_FORMAT):
    """The raw clicks that an edge collected in one interval, under a random id.

    Encoded batches stay in the spool across upgrades, so a new field needs a default.
    """

    id: UUID
    times: list[float]
    link_ids: list[int]
    addresses: list[bytes]  # packed: 4 or 16 bytes
    user_agents: DictColumn[bytes]
    referrers: DictColumn[bytes]
    countries: DictColumn[bytes]  # the country header, if a trusted proxy sent one
    arms: list[int]  # the id of the split's variant, or 0
    # These two are None for imported clicks, and for those from an edge of 0.1.0.
    visits: DictColumn[RawVisit] | None = None
    utm_parameters: DictColumn[bytes] | None = None  # the `stamped_parameters` of the targets

    def __post_init__(self) -> None:
        plain: tuple[Sized, ...] = (self.times, self.link_ids, self.addresses, self.arms)
        encoded = (
            self.user_agents,
            self.referrers,
            self.countries,
            self.visits,
            self.utm_parameters,
        )
        lengths = {*map(len, plain), *(len(column.indexes) for column in encoded if column)}
        if len(lengths) > 1 or not self.times:
            raise ValueError("a batch needs columns of one length above zero")

    @classmethod
    def of(cls, fields: list[Any]) -> "Batch":
        """Build a batch from a flat list that holds the fields of one `Click` after another."""
        return cls._of_columns(uuid4(), _columns(fields, CLICK_FIELDS))

    @classmethod
    def of_edge_clicks(cls, fields: list[Any], batch_id: UUID) -> "Batch":
        """Build a batch from a flat list that holds the fields of one `EdgeClick` after another."""
        *columns, details, utm_parameters = _columns(fields, CLICK_FIELDS + 2)
        return msgspec.structs.replace(
            cls._of_columns(batch_id, columns),
            visits=DictColumn.of(details).map(RawVisit.of),
            utm_parameters=DictColumn.of(utm_parameters),
        )

    @classmethod
    def _of_columns(cls, batch_id: UUID, columns: list[list[Any]]) -> "Batch":
        times, link_ids, addresses, *header_columns, arms = columns
        agents, referrers, countries = map(_truncated_column, header_columns)
        return cls(batch_id, times, link_ids, addresses, agents, referrers, countries, arms)

    def without(self, link_ids: Set[int]) -> "Batch | None":
        """Return the batch without the clicks of these links, or None if no click is left."""
        if not any(kept := [link_id not in link_ids for link_id in self.link_ids]):
            return None
        return Batch(
            self.id,
            list(compress(self.times, kept)),
            list(compress(self.link_ids, kept)),
            list(compress(self.addresses, kept)),
            self.user_agents.only(kept),
            self.referrers.only(kept),
            self.countries.only(kept),
            list(compress(self.arms, kept)),
            self.visits.only(kept) if self.visits else None,
            self.utm_parameters.only(kept) if self.utm_parameters else None,
        )

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @classmethod
    def decode(cls, payload: bytes) -> "Batch":
        """Decode the result of `encode`.

        Raises `UnavailableError` for a batch in a newer format. The batch then waits in its queue
        for an upgrade, as it would in an outage.
        """
        try:
            return msgspec.msgpack.decode(payload, type=cls)
        except msgspec.ValidationError:
            if msgspec.msgpack.decode(payload, type=_BatchOfAnyFormat).format > BATCH_FORMAT:
                raise UnavailableError("A newer Hopline sends clicks. Upgrade this one.") from None
            raise


class _BatchOfAnyFormat(msgspec.Struct):
    format: int


def _columns(fields: list[Any], count: int) -> list[list[Any]]:
    return [fields[column::count] for column in range(count)]


def _truncated_column(values: list[bytes]) -> DictColumn[bytes]:
    return DictColumn.of(values).map(itemgetter(slice(MAX_HEADER_BYTES)))


class UserAgent(NamedTuple):
    """What a User-Agent header says about a visitor. A name that is unknown is empty."""

    is_bot: bool
    browser: str = ""
    system: str = ""
    device: str = ""


class Location(NamedTuple):
    """Where a click came from. A name that is unknown is empty."""

    country: str = ""  # such as GB
    region: str = ""  # such as England, GB
    city: str = ""  # such as London, GB


class Visit(NamedTuple):
    """How a visitor came to a link, and which rule sent them on. What is unknown is empty."""

    language: str = ""  # the browser's first choice, such as zh-CN
    trigger: str = ""  # "link", or "qr" for a scan
    rule: int = 0  # the `rule_id` of the rule that matched, or 0


@dataclass(frozen=True)
class EnrichedBatch:
    """A batch in the form in which it is stored. It no longer holds any IP address."""

    id: UUID
    times: list[float]
    link_ids: list[int]
    visitors: bytes  # the visitor ids, 8 bytes for each click
    agents: DictColumn[UserAgent]
    referrers: DictColumn[str]
    places: DictColumn[Location]
    arms: list[int]
    visits: DictColumn[Visit]
    utms: DictColumn[UtmStamp]

    def without(self, link_ids: Set[int]) -> "EnrichedBatch":
        """Return the batch without the clicks of these links, which may leave it empty."""
        return self.only([link_id not in link_ids for link_id in self.link_ids])

    def only(self, kept: Sequence[bool]) -> "EnrichedBatch":
        """Return the batch with those clicks for which `kept` is true."""
        return EnrichedBatch(
            self.id,
            list(compress(self.times, kept)),
            list(compress(self.link_ids, kept)),
            array("q", compress(array("q", self.visitors), kept)).tobytes(),
            self.agents.only(kept),
            self.referrers.only(kept),
            self.places.only(kept),
            list(compress(self.arms, kept)),
            self.visits.only(kept),
            self.utms.only(kept),
        )


@dataclass(frozen=True)
class Delivery:
    """An encoded batch read from a queue, with the receipt that is needed to acknowledge it."""

    receipt: int | str
    payload: bytes
