"""The blocklist that an edge holds in memory."""

from functools import partial

from hopline.caching.reader import StoreReader
from hopline.safety.blocklist import read_blocklist
from hopline.safety.ports import SafetyStore

# A threat feed can be tens of megabytes.
DEADLINE = 30.0


class BlocklistCache:
    def __init__(self, store: SafetyStore) -> None:
        self._store = store
        self._reader = StoreReader(is_local=False)
        self.current = read_blocklist(store)

    async def reload(self) -> None:
        read = partial(read_blocklist, self._store, self.current)
        self.current = await self._reader.read_in_thread(read, DEADLINE)
