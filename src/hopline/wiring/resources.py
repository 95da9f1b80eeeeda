"""Opens the resources that every role uses.

These are the links database, the rate limiter, the GeoIP file, the click broker and the sources of
cached links.
"""

import asyncio
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING

from hopline.cache.bloom.store import FilterStore
from hopline.cache.service import Sources
from hopline.cache.store import RedirectSource, SqlReplica
from hopline.changefeed.store import ChangeFeed
from hopline.clicks.ports import GeoIp
from hopline.clicks.queue.forwarder import Forwarder
from hopline.clicks.queue.spool import Spool
from hopline.core.clock import Clock
from hopline.core.console_paths import console_as_code
from hopline.core.errors import SetupError, UnavailableError
from hopline.core.scheduler import repeating
from hopline.core.service_urls import ServiceUrl
from hopline.hot.store import HotStore
from hopline.links.codegen.numberings import ALPHABETS, BASE36, Alphabet
from hopline.links.codes import CodeRules
from hopline.ratelimit.limiter import DEADLINE, Limiter
from hopline.settings import Settings
from hopline.storage.copy_state import go_live
from hopline.storage.data_folder import DataFolder
from hopline.storage.database import Database, SqliteDatabase
from hopline.storage.installation import INSTALLATION, Secrets, fix_setting
from hopline.storage.migrations.upgrade import migrate
from hopline.storage.servers import Driver, ReplicatedDatabase, ServerDatabase
from hopline.wiring.extras import open_redis, require_extra

if TYPE_CHECKING:
    from hopline.clicks.queue.kafka.broker import KafkaBroker
    from hopline.clicks.queue.redis import RedisStreams

GEOIP_REFRESH_INTERVAL = 2.0  # seconds


@contextmanager
def startup_errors(store: object, advice: str = "") -> Iterator[None]:
    """Turn an outage of `store` into a `SetupError`, which stops a start with a clear message."""
    try:
        yield
    except UnavailableError as error:
        raise SetupError(
            f"cannot open {store}: {error.diagnosis}" + (advice and f"; {advice}")
        ) from None


@contextmanager
def open_database(settings: Settings, writes_much: bool = True) -> Iterator[Database]:
    """Open the links database, migrate it, and check that it belongs with the data folder.

    A finished copy goes live here. `writes_much` gives SQLite's writer a large page cache.
    """
    folder = DataFolder(settings.data)
    if not settings.database_url:
        folder.require_links()
    with closing(choose_database(settings, writes_much)) as database:
        with startup_errors(settings.database_url or folder.links):
            migrate(database, settings.partitioned)
            folder.bind(installation_id(database))
            go_live(database)
        yield database


def choose_database(settings: Settings, writes_much: bool) -> Database:
    """Build the links database that the settings name, without connecting to it."""
    if (url := settings.database_url) is None:
        return SqliteDatabase(DataFolder(settings.data).links, writes_much)
    if replicas := [_driver(each, is_replica=True) for each in settings.replica_urls]:
        return ReplicatedDatabase(_driver(url, is_replica=False), replicas)
    return ServerDatabase(_driver(url, is_replica=False))


def _driver(url: ServiceUrl, is_replica: bool) -> Driver:
    if url.scheme.startswith("postgres"):
        require_extra("postgres")
        from hopline.storage.postgres import Postgres

        return Postgres(url, is_replica)
    require_extra("mysql")
    from hopline.storage.mysql import MySql

    return MySql(url, is_replica)


def installation_id(database: Database) -> str:
    """Return the installation's id, which the first caller generates."""
    return fix_setting(database, INSTALLATION, uuid.uuid4().hex)


def fixed_alphabet(settings: Settings, database: Database) -> Alphabet:
    """Return the alphabet of codes that the first start fixed, and refuse any other.

    A change would put stored codes out of reach, or break those that were printed in capitals.
    """
    name = fix_setting(database, "code_alphabet", settings.code_alphabet or "base62")
    if settings.code_alphabet not in (None, name):
        raise SetupError(f"CODE_ALPHABET: it was fixed as {name} at the first start")
    return ALPHABETS[name]


def code_rules(settings: Settings, alphabet: Alphabet) -> CodeRules:
    """Build the rules for codes. With base 36, case does not matter."""
    console = console_as_code(settings.console_url, settings.public_url).partition("/")[0]
    reserved = [*settings.reserved_words, console] if console else settings.reserved_words
    return CodeRules(settings.code_length, reserved, folds_case=alphabet is BASE36)


@contextmanager
def open_limiter(settings: Settings, database: Database, clock: Clock) -> Iterator[Limiter]:
    """Build the rate limiter. With Redis, which it connects to later, processes share limits."""
    if settings.redis_url is None:
        yield Limiter(clock)
        return
    with startup_errors("the links database"):
        [secret] = Secrets(database).secrets(["rate limits"])
    with open_redis(settings.redis_url, DEADLINE) as server:
        from hopline.ratelimit.redis import RedisBuckets

        yield Limiter(clock, RedisBuckets(server, secret))


def open_geoip(settings: Settings, warns: bool) -> GeoIp | None:
    """Build the reader of the GeoIP file, or return None if the settings name no file.

    Every process notices a broken file, but logs it only if `warns` is set. Under `hopline serve`,
    only the worker warns.
    """
    if not settings.geoip_file:
        return None
    from hopline.clicks.geoip import MaxMindFile

    return MaxMindFile(settings.geoip_file, settings.data, warns)


async def keep_geoip_fresh(geoip: GeoIp | None) -> None:
    """Reload the GeoIP file whenever it changes, until the task is cancelled.

    This loop is not in `clicks.geoip`, because an edge without a file must not load that module's
    library.
    """
    while geoip:
        await asyncio.sleep(GEOIP_REFRESH_INTERVAL)
        await asyncio.to_thread(geoip.refresh)


@contextmanager
def open_broker(settings: Settings) -> Iterator["KafkaBroker | RedisStreams | None"]:
    """Build the broker that carries clicks from edges to workers, without connecting to it.

    Kafka is preferred to Redis. Yield None if the settings name neither.
    """
    if settings.kafka_servers:
        require_extra("kafka")
        from hopline.clicks.queue.kafka.broker import KafkaBroker

        with closing(KafkaBroker(settings.kafka_servers)) as kafka:
            yield kafka
    elif settings.redis_url:
        require_extra("redis")
        from hopline.clicks.queue.redis import RedisStreams

        with closing(RedisStreams(settings.redis_url)) as streams:
            yield streams
    else:
        yield None


@contextmanager
def forwarding(settings: Settings) -> Iterator[None]:
    """Forward an edge's spooled clicks to the broker, if there is one, during the block.

    Leaving the block sends the last clicks, and waits up to `SPOOL_DRAIN_TIMEOUT` for them.
    """
    with open_broker(settings) as broker:
        if broker is None:
            yield
            return
        # The forwarder has its own connection, so that its reads do not delay the edge's writes.
        with closing(Spool(DataFolder(settings.data).spool, settings.spool_size)) as spool:
            forwarder = Forwarder(spool, broker)
            with repeating(forwarder.forward):
                yield
            forwarder.finish(settings.spool_drain_timeout)


@contextmanager
def open_sources(settings: Settings, database: Database, clock: Clock) -> Iterator[Sources]:
    """Build the sources from which edges load links and learn of changes.

    Besides the primary database, these may be replicas, Redis and a wake-up broadcast. Only the
    primary is connected to here.
    """
    with startup_errors("the links database"):
        installation = installation_id(database)
    replicas = {
        str(url): SqlReplica(replica, installation)
        for url, replica in zip(settings.replica_urls, database.replicas, strict=True)
    }
    primary, feed, hot = RedirectSource(database), ChangeFeed(database), HotStore(database)
    saved_filter = FilterStore(database)
    with ExitStack() as opened:
        if url := settings.redis_url:
            require_extra("redis")
            from hopline.cache.redis import RedisCache
            from hopline.changefeed.redis import RedisBroadcast, RedisRelay

            shared = opened.enter_context(closing(RedisCache(url, installation, clock)))
            channel = opened.enter_context(closing(RedisBroadcast(url, installation)))
            relay = opened.enter_context(closing(RedisRelay(url, installation)))
            # An edge reads an SQLite file more cheaply than it could ask the worker.
            used_relay = None if database.is_local else relay
            yield Sources(primary, feed, hot, saved_filter, shared, replicas, channel, used_relay)
        elif url := settings.kafka_servers:
            require_extra("kafka")
            from hopline.changefeed.kafka import KafkaBroadcast

            topic = opened.enter_context(closing(KafkaBroadcast(url)))
            yield Sources(primary, feed, hot, saved_filter, None, replicas, topic)
        else:
            yield Sources(primary, feed, hot, saved_filter, None, replicas)
