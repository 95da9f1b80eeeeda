"""Connects the edge to the compiled redirect path, whose Rust source is in `compiled/`.

That module answers a whole `GET` for a link in memory whose answer needs no decision. It holds the
links, and collects its own clicks. It passes every other request on, and has no rules of its
own: `Router` would give the same response and record the same click.

Importing this file fails if the module was not built.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from uuid import UUID

import msgspec

from hopline.cache.memory import PROTECTED_SHARE, REFRESH_AFTER, SECOND_CHANCES
from hopline.cache.models import CachedLink
from hopline.cache.service import BlocklistCache
from hopline.clicks.models.batches import (
    BATCH_FORMAT,
    MAX_HEADER_BYTES,
    STAMPED_NAMES,
    RawVisit,
    VisitDetails,
)
from hopline.clicks.queue.buffer import ClickBuffer
from hopline.clicks.queue.click_file import FULL_BYTES, ClickFile
from hopline.core.clock import Clock
from hopline.edge._compiled import ClickColumns, FastConnection, FastPath, LinkTable
from hopline.edge.http.parser import LLHTTP_HEADERS, SLICE_BYTES
from hopline.edge.http.protocol import ServerState
from hopline.edge.redirect import UNCACHED_HEADS, UTM_MARK
from hopline.links.models import LinkKey
from hopline.links.qr import SCAN_PARAMETER

_decode_details = msgspec.msgpack.Decoder(VisitDetails).decode


class CompiledMemory:
    """Implements `LinkMemory` with the module's table, which evicts as `MemoryCache` does."""

    def __init__(self, budget: int, refresh: Callable[[LinkKey], None]) -> None:
        protected_bytes = int(budget * PROTECTED_SHARE)
        self.table = table = LinkTable(
            budget, protected_bytes, SECOND_CHANCES, CachedLink, refresh, REFRESH_AFTER
        )
        self.get, self.save_stamp = table.get, table.save_stamp
        self.drop, self.clear = table.drop, table.clear
        self._pins: frozenset[LinkKey] = frozenset()

    def __len__(self) -> int:
        return len(self.table)

    def put(self, key: LinkKey, link: CachedLink, refresh_at: float) -> None:
        self.table.put(key, link, refresh_at, key in self._pins)

    def pin(self, keys: frozenset[LinkKey]) -> list[LinkKey]:
        missing = [key for key in keys if not self.table.set_pinned(key, True)]
        for key in self._pins - keys:
            self.table.set_pinned(key, False)
        self._pins = keys
        return missing


class CompiledRecorder:
    """Implements `Recorder` for the clicks that the module answers."""

    def __init__(self, file: ClickFile) -> None:
        self._file = file
        self.columns = ClickColumns()

    def __len__(self) -> int:
        return len(self.columns)

    @property
    def used(self) -> int:
        return self.columns.used

    def begin(self, start: int | None) -> None:
        if self._file.descriptor is not None:
            self.columns.map_file(self._file.descriptor)
        self.columns.begin(start, FULL_BYTES)

    def take(self, batch_id: UUID) -> bytes:
        """Encode a `Batch` around the module's columns, without making an object for any click."""
        batch: dict[str, object] = {"format": BATCH_FORMAT, "id": batch_id, "arms": [0] * len(self)}
        plain, (*headers, (details, indexes), (utms, utm_indexes)) = self.columns.take()
        batch |= zip(("times", "link_ids", "addresses"), map(msgspec.Raw, plain), strict=True)
        visits = [RawVisit.of(_decode_details(each)) for each in details]
        batch["visits"] = visits, msgspec.Raw(indexes)
        batch["utm_parameters"] = utms, msgspec.Raw(utm_indexes)
        names = ("user_agents", "referrers", "countries")
        for name, (values, indexes) in zip(names, headers, strict=True):
            batch[name] = [value[:MAX_HEADER_BYTES] for value in values], msgspec.Raw(indexes)
        return msgspec.msgpack.encode(batch)


@dataclass(frozen=True)
class EdgeParts:
    """All that the module sees of the Python edge. The owners of the dicts update them in place."""

    links: LinkTable
    clicks: ClickColumns
    seal: Callable[[], None]  # called when the batch in `clicks` is full
    server: ServerState  # for `draining`, `keep_alive_tail` and `close_tail`
    blocklist: BlocklistCache  # for `stamp`
    domain_ids: dict[bytes | None, int]  # by the Host headers that Python has seen
    cdn_until: Mapping[int, float]  # the hot links whose redirects need other headers
    clock: Clock
    client_address: Callable[[bytes, bytes], bytes]  # given a proxy and its X-Forwarded-For
    root: bytes  # the path before a code
    scan_mark: bytes = SCAN_PARAMETER.encode()  # a query with this is left to Python
    utm_mark: bytes = UTM_MARK.encode()  # a forwarded query with this goes into the click
    stamped_names: tuple[bytes, ...] = STAMPED_NAMES  # a target's parameters that go into it


def install_fast_path(
    server: ServerState,
    memory: CompiledMemory,
    clicks: ClickBuffer,
    blocklist: BlocklistCache,
    domain_ids: dict[bytes | None, int],
    cdn_until: Mapping[int, float],
    base_path: str,
    clock: Clock,
) -> None:
    """Let the module see the bytes of every new connection first."""
    clicks.add_recorder(recorder := CompiledRecorder(clicks.file))
    parts = EdgeParts(
        links=memory.table,
        clicks=recorder.columns,
        seal=clicks.seal,
        server=server,
        blocklist=blocklist,
        domain_ids=domain_ids,
        cdn_until=cdn_until,
        clock=clock,
        client_address=server.proxies.client,
        root=f"{base_path}/".encode(),
    )
    heeded = {name: name.decode() for name in LLHTTP_HEADERS} | server.header_names.heeded
    fast_path = FastPath(parts, UNCACHED_HEADS, list(heeded.items()), SLICE_BYTES)
    server.new_fast_connection = lambda: FastConnection(fast_path, server.batcher.outbox)
    server.batcher.meter.take_fast_counts = fast_path.take_counts
