"""Clicks travel in batches, as columns, so that work is done per column and per distinct value."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar
from uuid import UUID

import msgspec

Value = TypeVar("Value", bound=Hashable)
Other = TypeVar("Other", bound=Hashable)


class Coded(msgspec.Struct, Generic[Value], frozen=True, array_like=True):
    """A column with few distinct values. Row `i` holds `values[indexes[i]]`."""

    values: list[Value]
    indexes: list[int]

    @classmethod
    def of(cls, column: Sequence[Value]) -> "Coded[Value]":
        index_of = {value: index for index, value in enumerate(dict.fromkeys(column))}
        return cls(list(index_of), list(map(index_of.__getitem__, column)))

    @classmethod
    def joined(cls, columns: Iterable["Coded[Value]"]) -> "Coded[Value]":
        index_of: dict[Value, int] = {}
        indexes: list[int] = []
        for column in columns:
            moved = [index_of.setdefault(value, len(index_of)) for value in column.values]
            indexes += map(moved.__getitem__, column.indexes)
        return cls(list(index_of), indexes)

    def map(self, function: Callable[[Value], Other]) -> "Coded[Other]":
        return Coded([function(value) for value in self.values], self.indexes)

    def rows(self) -> Iterable[Value]:
        return map(self.values.__getitem__, self.indexes)


class Batch(msgspec.Struct, frozen=True, tag_field="format", tag=1):
    """Clicks as an edge saw them. Spools outlive upgrades, so a new field needs a default."""

    id: UUID
    times: list[float]
    link_ids: list[int]
    addresses: list[bytes]  # packed: 4 or 16 bytes
    user_agents: Coded[bytes]
    referrers: Coded[bytes]

    def __post_init__(self) -> None:
        coded = (self.user_agents.indexes, self.referrers.indexes)
        lengths = {len(column) for column in (self.times, self.link_ids, self.addresses, *coded)}
        if len(lengths) > 1 or not self.times:
            raise ValueError("a batch needs columns of one length above zero")

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @classmethod
    def decode(cls, payload: bytes) -> "Batch":
        return msgspec.msgpack.decode(payload, type=cls)


class Agent(NamedTuple):
    """An empty name is unknown."""

    is_bot: bool
    browser: str = ""
    system: str = ""
    device: str = ""


@dataclass(frozen=True)
class EnrichedBatch:
    """Clicks as they are stored. No address is left."""

    id: UUID
    times: list[float]
    link_ids: list[int]
    visitors: bytes  # 8 for each click
    agents: Coded[Agent]
    referrers: Coded[str]


@dataclass(frozen=True)
class Delivery:
    """An encoded batch, with the receipt by which its queue knows it."""

    receipt: int
    payload: bytes


@dataclass(frozen=True)
class Selection:
    """Which clicks a report covers. None is no restriction, and `end` is excluded."""

    link_ids: Sequence[int] | None = None
    start: float | None = None
    end: float | None = None


@dataclass(frozen=True)
class Counts:
    clicks: int
    visitors: int
    bots: int
