"""`hopline doctor`: tries each store and service that the settings name, as a start would."""

import asyncio
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from enum import StrEnum
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from hopline.accounts.mail import Mailer
from hopline.accounts.service.single_sign_on import CALLBACK_PATH
from hopline.cache.store import SqlReplica
from hopline.cdn.models import Zone, tag_of
from hopline.changefeed.follower import PAGE
from hopline.changefeed.store import ChangeFeed
from hopline.clicks.queue.spool import Spool
from hopline.core.clock_guard import ClockNote
from hopline.core.console_paths import console_as_code, path_below
from hopline.core.errors import LimitedError, SetupError, UnauthorizedError, UnavailableError
from hopline.core.service_urls import ServiceUrl, is_loopback
from hopline.domains.models import DomainRegistry
from hopline.domains.store import DomainStore
from hopline.links.models import CodeHolder
from hopline.links.store.links import LinkStore
from hopline.links.store.text_index.reader import MAX_TAIL
from hopline.links.store.text_index.writer import IndexWriter
from hopline.links.takeovers import OverlapFinder
from hopline.metrics.health import MIN_FREE_BYTES
from hopline.settings import Settings
from hopline.settings_loader import unknown_variables
from hopline.storage.data_folder import DataFolder
from hopline.storage.database import Database
from hopline.storage.files import mount_point, try_writing
from hopline.storage.installation import SqlClockNotes, installation_in
from hopline.storage.migrations.upgrade import HEAD, is_migrated, revision_in
from hopline.storage.shards import check_shards
from hopline.wiring.backends import open_cdn
from hopline.wiring.checks import check_geoip
from hopline.wiring.clicks import open_click_storage, require_click_file
from hopline.wiring.extras import compiled_path_error, require_extra
from hopline.wiring.resources import (
    choose_database,
    code_rules,
    fixed_alphabet,
    open_broker,
    startup_errors,
)
from hopline.wiring.signing_in import identity_provider

# With less free space, a commit or an insert of clicks may already fail.
FULL_BELOW_BYTES = 8 << 20

MAX_HIDDEN_LINKS = 100  # that are looked for under the console's path

_NO_LINK = 0  # Link ids start at 1.


class Verdict(StrEnum):
    """How a check ended."""

    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"


class Diagnosis(NamedTuple):
    """One finding of a check, with a sentence for the operator."""

    subject: str
    verdict: Verdict
    text: str


_Check = Callable[[Settings], Iterator[tuple[Verdict, str]]]


def examine(settings: Settings) -> Iterator[Diagnosis]:
    """Run every check and yield its findings. A failed check does not stop the others."""
    for variable in unknown_variables():
        yield Diagnosis(
            "settings", Verdict.WARNING, f"{variable} is no setting; check its spelling"
        )
    checks: dict[str, _Check] = {
        "disk": _disk,
        "links database": _database,
        "search index": _search_index,
        "clock": _clock,
        "replicas": _replicas,
        "shared cache": _shared_cache,
        "click store": _click_store,
        "click transport": _transport,
        "compiled path": _compiled_path,
        "places": _geoip,
        "CDN": _cdn,
        "signing in": _signing_in,
        "mail": _mail,
        "single sign-on": _single_sign_on,
    }
    for subject, check in checks.items():
        try:
            yield from (Diagnosis(subject, *each) for each in check(settings))
        except SetupError as error:
            yield Diagnosis(subject, Verdict.FAILED, error.detail)


def believe_clock(settings: Settings) -> None:
    """Confirm that this machine's clock is right. A running worker notices within a minute."""
    with _existing_database(settings) as database:
        if database is None:
            raise SetupError("there is no links database to confirm the clock for; check --data")
        with startup_errors("the links database"):
            SqlClockNotes(database).write(ClockNote(time.time()))


@contextmanager
def _existing_database(settings: Settings) -> Iterator[Database | None]:
    """Yield the links database, or None if it cannot be read. `_database` reports why."""
    if not (settings.database_url or DataFolder(settings.data).links.exists()):
        yield None
        return
    with closing(choose_database(settings, writes_much=False)) as database:
        try:
            is_readable = revision_in(database) is not None
        except (UnavailableError, SetupError):
            is_readable = False
        yield database if is_readable else None


def _disk(settings: Settings) -> Iterator[tuple[Verdict, str]]:
    if not (folder := settings.data).is_dir():
        return
    free = shutil.disk_usage(folder).free
    disk = f"the disk at {mount_point(folder)}, which holds {folder},"
    try:
        try_writing(folder)
    except OSError as error:
        yield Verdict.FAILED, f"{disk} cannot be written: {error.strerror}"
        return
    if free < FULL_BELOW_BYTES:
        yield Verdict.FAILED, f"{disk} is full; make room, or no link or click can be stored"
    elif free < MIN_FREE_BYTES:
        yield Verdict.WARNING, f"{disk} has only {free >> 20} MB free; make room"
    else:
        yield Verdict.OK, f"{disk} has {free / (1 << 30):,.1f} GB free"


def _compiled_path(settings: Settings) -> Iterator[tuple[Verdict, str]]:
    if not settings.compiled:
        yield Verdict.OK, "it is turned off by COMPILED, so Python answers every visit"
    elif error := compiled_path_error():
        is_missing = isinstance(error, ModuleNotFoundError)
        state = "was not built" if is_missing else f"cannot be loaded ({error})"
        advice = "install Rust 1.85 or later and a C linker, and then install Hopline again"
        yield Verdict.WARNING, f"it {state}, so a redirect costs twice as much; {advice}"
    elif settings.visit_rate or settings.edge_rate:
        yield Verdict.OK, "it is built, but VISIT_RATE or EDGE_RATE leaves every visit to Python"
    else:
        yield Verdict.OK, "it is in use"


def _clock(settings: Settings) -> Iterator[tuple[Verdict, str]]:
    with _existing_database(settings) as database, startup_errors("the links database"):
        fields = database and SqlClockNotes(database).read()
    if fields and (note := ClockNote(*fields)).wait(now := time.time()):
        yield Verdict.WARNING, note.describe_jump(now)


def _database(settings: Settings) -> Iterator[tuple[Verdict, str]]:
    file = (folder := DataFolder(settings.data)).links
    if not settings.database_url:
        folder.require_links()
    name = settings.database_url or file
    if not (settings.database_url or file.exists()):
        yield Verdict.OK, f"the first start will make {file}"
        return
    with (
        closing(choose_database(settings, writes_much=False)) as database,
        startup_errors(name, "check DATABASE_URL and the server" if settings.database_url else ""),
    ):
        state = (
            "is up to date"
            if is_migrated(database, settings.partitioned)
            else "will be migrated at the next start"
        )
        check_shards(database)
        yield Verdict.OK, f"{name} {state}"
        yield from ((Verdict.WARNING, risk) for risk in database.risks())
        yield from ((Verdict.WARNING, each) for each in _describe_overlaps(settings, database))
        yield from ((Verdict.FAILED, each) for each in _describe_hidden_links(settings, database))


def _search_index(settings: Settings) -> Iterator[tuple[Verdict, str]]:
    with _existing_database(settings) as database, startup_errors("the links database"):
        if database is None or revision_in(database) != HEAD:
            return
        index = IndexWriter(database)
        obstacle, backlog = index.obstacle(), index.backlog()
    if obstacle:
        yield Verdict.WARNING, f"a search reads every link, because {obstacle}"
    elif backlog > MAX_TAIL:
        slow = "a search reads every link until a running worker has caught up"
        yield Verdict.WARNING, f"it is about {backlog:,} links behind; {slow}"
    else:
        yield Verdict.OK, "searches can use it"


def _replicas(settings: Settings) -> Iterator[tuple[Verdict, str]]:
    if not settings.replica_urls:
        return
    with closing(choose_database(settings, writes_much=False)) as database:
        with startup_errors(settings.database_url):
            if not (installation := is_migrated(database) and installation_in(database)):
                yield Verdict.WARNING, "they can be checked after the first start"
                return
            latest = ChangeFeed(database).latest()
        for url, replica in zip(settings.replica_urls, database.replicas, strict=True):
            try:
                with startup_errors(url, "check REPLICA_URLS and the server"):
                    is_ours = SqlReplica(replica, installation).is_ours()
                    lag = latest.position - ChangeFeed(replica).latest().position
            except SetupError as error:
                yield Verdict.FAILED, error.detail
            else:
                yield _replica_verdict(url, is_ours, lag)


def _replica_verdict(url: ServiceUrl, is_ours: bool, lag: int) -> tuple[Verdict, str]:
    if not is_ours:
        return Verdict.FAILED, f"{url} is no replica of this database; check REPLICA_URLS"
    if lag >= PAGE:  # A new edge knows only this much of the change feed.
        return Verdict.WARNING, f"{url} is {lag} changes behind; see that it still replicates"
    return Verdict.OK, f"{url} is {max(lag, 0)} changes behind"


def _shared_cache(settings: Settings) -> Iterator[tuple[Verdict, str]]:
    if url := settings.redis_url:
        require_extra("redis")
        from hopline.cache.redis import RedisCache

        with (
            closing(RedisCache(url, installation="", clock=time.time)) as cache,
            startup_errors(url, "check REDIS_URL and the server"),
        ):
            risks = cache.risks()
        yield Verdict.OK, f"{url} answers"
        yield from ((Verdict.WARNING, risk) for risk in risks)


def _click_store(settings: Settings) -> Iterator[tuple[Verdict, str]]:
    folder = DataFolder(settings.data)
    if not (settings.clickhouse_url or folder.clicks.exists()):
        # With its links on a server, this may be an edge's folder, which never has clicks.
        is_local = not settings.database_url
        with _existing_database(settings) if is_local else nullcontext() as database:
            require_click_file(settings, database)
    if not settings.clickhouse_url and (not folder.clicks.exists() or folder.server_url()):
        yield Verdict.OK, f"{folder.clicks} is the server's to open"
        return
    with _existing_database(settings) as database:
        is_older = database is not None and revision_in(database) != HEAD
    if is_older:
        # Opening the store would convert it, and the older Hopline could not start again.
        yield Verdict.WARNING, "it can be checked after the migration"
        return
    advice = "check CLICKHOUSE_URL and the server" if settings.clickhouse_url else ""
    if settings.clickhouse_cluster:
        yield from _clickhouse_shards(settings, advice)
    with open_click_storage(settings, time.time) as storage, startup_errors(storage.name, advice):
        storage.open()
        yield Verdict.OK, f"{storage.name} is up to date"


def _clickhouse_shards(settings: Settings, advice: str) -> Iterator[tuple[Verdict, str]]:
    require_extra("clickhouse")
    from hopline.clicks.clickhouse.cluster.cluster import Cluster
    from hopline.clicks.clickhouse.cluster.health import health_of_shards

    url, name = settings.clickhouse_url, settings.clickhouse_cluster
    assert url
    assert name
    with closing(Cluster(url, name)) as cluster, startup_errors(f"ClickHouse at {url}", advice):
        for shard in health_of_shards(cluster):
            if not shard.takes_clicks:
                yield Verdict.FAILED, f"{shard.text}; clicks wait"
            else:
                yield Verdict.OK if shard.healthy == shard.replicas else Verdict.WARNING, shard.text


def _transport(settings: Settings) -> Iterator[tuple[Verdict, str]]:
    if (path := DataFolder(settings.data).spool).exists():
        with closing(Spool(path, settings.spool_size)) as spool, startup_errors(path):
            spool.open()
    with open_broker(settings) as broker:
        if broker is None:
            yield Verdict.OK, "the spool, so edges need a worker on their own data folder"
            return
        setting = "KAFKA_SERVERS" if settings.kafka_servers else "REDIS_URL"
        with startup_errors(settings.broker_url, f"check {setting} and the server"):
            broker.check()
        yield Verdict.OK, f"{settings.broker_url} answers"


def _geoip(settings: Settings) -> Iterator[tuple[Verdict, str]]:
    check_geoip(settings)
    if source := settings.geoip_file or settings.country_header:
        yield Verdict.OK, f"from {source}"


def _cdn(settings: Settings) -> Iterator[tuple[Verdict, str]]:
    with open_cdn(settings) as cdn:
        for zone in cdn.zones if cdn else ():
            failure = _purge_failure(zone, settings)
            yield (Verdict.FAILED, failure) if failure else (Verdict.OK, f"{zone.name} is purged")
    if settings.cdn and not settings.trusted_proxies:
        yield Verdict.WARNING, "visitors share its few addresses; name those in TRUSTED_PROXIES"


def _purge_failure(zone: Zone, settings: Settings) -> str | None:
    """Try a purge, and return why it failed, or None if it worked.

    It purges a tag that no redirect has, because only a real purge shows that purging is allowed.
    """
    try:
        zone.purge([tag_of(_NO_LINK)])
    except LimitedError as error:
        return f"{zone.name} asks to wait {error.retry_after} s; try again then"
    except UnavailableError as error:
        suspects = "its VCL's `purgers`" if settings.cdn == "varnish" else "CDN_KEY and CDN_ZONES"
        return f"cannot purge {zone.name}: {error.detail.rstrip('.')}; check CDN_URLS, {suspects}"
    return None


def _signing_in(settings: Settings) -> Iterator[tuple[Verdict, str]]:
    address = urlsplit(settings.console_url)
    if not settings.admin_url and (settings.smtp_url or settings.oidc_issuer):
        yield Verdict.WARNING, f"users will be sent to {settings.console_url}; set ADMIN_URL"
    elif (
        settings.admin_url and address.scheme == "http" and not is_loopback(address.hostname or "")
    ):
        yield Verdict.WARNING, "ADMIN_URL lacks https, so one-time addresses travel unencrypted"
    if not (settings.password_sign_in or settings.oidc_issuer):
        yield Verdict.WARNING, "nobody can use the console; set OIDC_ISSUER or PASSWORD_SIGN_IN"


def _mail(settings: Settings) -> Iterator[tuple[Verdict, str]]:
    if not (url := settings.smtp_url):
        return
    try:
        Mailer(url, settings.mail_from).check()
    except UnicodeError:  # Its text would quote a part of the password.
        yield Verdict.FAILED, "the user and the password in SMTP_URL must be ASCII"
    except (OSError, ValueError) as error:
        yield Verdict.FAILED, f"cannot use {url}: {error}; check SMTP_URL and the server"
    else:
        yield Verdict.OK, f"{url} answers; no mail was sent"


def _single_sign_on(settings: Settings) -> Iterator[tuple[Verdict, str]]:
    """Read the provider's metadata. Only a real sign-in can show that it knows the client."""
    if not (provider := identity_provider(settings)):
        return
    callback, issuer = settings.console_url + CALLBACK_PATH, settings.oidc_issuer
    try:
        asyncio.run(provider.begin(callback))
    except (UnavailableError, UnauthorizedError):
        yield Verdict.FAILED, f"no OpenID Connect provider answers at {issuer}; check OIDC_ISSUER"
    else:
        yield Verdict.OK, f"{issuer} answers; it must allow the redirect URI {callback}"


def _describe_overlaps(settings: Settings, database: Database) -> Iterator[str]:
    """Yield a sentence for each stored code that takes visitors from another owner's link.

    The links can be read only once the database has been migrated.
    """
    if revision_in(database) != HEAD:
        return
    store = LinkStore(database)
    domains = DomainRegistry(settings.public_url, DomainStore(database).all())
    rules = code_rules(settings, fixed_alphabet(settings, database))

    def named(holder: CodeHolder) -> str:
        owner_id = holder.owner_id
        owner = (store.email_of(owner_id) or f"#{owner_id}") if owner_id else "no user"
        return f"{unquote(domains.short_url(*holder.key))} ({owner})"

    for taker, other in OverlapFinder(store, rules).between_owners():
        yield f"{named(taker)} answers paths that would otherwise reach {named(other)}"


def _describe_hidden_links(settings: Settings, database: Database) -> Iterator[str]:
    """Yield a sentence for each stored link at whose address the console answers instead."""
    code = console_as_code(settings.console_url, settings.public_url)
    if not code or revision_in(database) != HEAD:
        return
    store, console = LinkStore(database), urlsplit(settings.console_url)
    domains = DomainRegistry(settings.public_url, DomainStore(database).all())
    domain = domains.by_host(console.netloc)
    if domain is None or not path_below(domains.base_path, console.path):
        return
    holders = [
        *store.find_holders([(domain.id, code)]).values(),
        *store.custom_holders_after((domain.id, f"{code}/"), MAX_HIDDEN_LINKS),
    ]
    for holder in holders:
        domain_id, its_code = holder.key
        if domain_id == domain.id and path_below(code, its_code) and not holder.is_deleted:
            url = unquote(domains.short_url(*holder.key))
            yield f"the console hides the link {url}; give ADMIN_URL another path"
