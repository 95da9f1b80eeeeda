"""Declares every setting. `settings_loader.py` reads the operator's values."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    Field,
    SecretStr,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import (
    BaseSettings,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
)

from hopline.cdn.models import Provider
from hopline.core.clock import DAY, HOUR
from hopline.core.console_paths import check_console_url
from hopline.core.service_urls import (
    CLICKHOUSE_SCHEMES,
    DATABASE_SCHEMES,
    REDIS_SCHEMES,
    ServiceUrl,
    spelt,
)
from hopline.core.setting_types import (
    AppSchemes,
    Bytes,
    CdnUrls,
    CdnZones,
    ClusterName,
    EmailDomains,
    FormerHosts,
    HeaderName,
    IssuerUrl,
    KafkaServers,
    Key,
    LocalPath,
    MailSender,
    Networks,
    Port,
    ReplicaUrls,
    Seconds,
    SmtpUrl,
    TextList,
    ThreatFeeds,
    WebAddress,
    at_least,
    normalize_web_address,
    url_with_scheme,
)
from hopline.links.codegen.numberings import MAX_GENERATED_LENGTH
from hopline.links.models import REDIRECT_STATUSES

PREFIX = "HOPLINE_"


def _check_status(status: int) -> int:
    if status not in REDIRECT_STATUSES:
        raise ValueError(f"choose one of {', '.join(map(str, REDIRECT_STATUSES))}")
    return status


class Settings(BaseSettings):
    """Every setting, with its default. Call `load_settings` to get the operator's values.

    `make docs` writes docs/reference/settings.md from the fields, their docstrings and the
    `--- … ---` headings. A validator below sees only the fields that are declared before its own.
    """

    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_ignore_empty=True, frozen=True, validate_default=False
    )

    # --- Serving ---
    data: LocalPath = Path("hopline-data")
    """The [data folder](data-folder.md)."""
    host: str = "127.0.0.1"
    """The address for visitors. `0.0.0.0` or `::` is every address."""
    port: Port = 8080
    """The port for visitors. 0 picks a free one."""
    admin_host: str = "127.0.0.1"
    """The address of the console and the API."""
    admin_port: Port = 8081
    """Their port."""
    metrics_host: str = "127.0.0.1"
    """The address of the metrics port."""
    metrics_port: Port | None = None
    """A [private port](../how-to/monitor.md) for `/metrics` and `/-/health`, which takes no key."""
    workers: Annotated[int, Field(ge=1, le=256)] | None = None
    """The number of edge processes. Unset, it is the cores less one, and at least 1."""
    base_url: WebAddress | None = None
    """The start of short URLs, and the default [domain](../how-to/add-a-domain.md). Unset, it is
    `http://localhost:PORT`. It may have a path, which a proxy must pass on."""
    former_hosts: FormerHosts = ()
    """Up to 100 hosts that `BASE_URL` [used to
    have](../how-to/add-a-domain.md#change-the-default-domain). Caddy keeps their certificates."""
    admin_key: Key | None = None
    """The operator's API key, of 20 to 512 ASCII characters."""
    trusted_proxies: Annotated[Networks | None, NoDecode] = None
    """The addresses and networks whose `X-Forwarded-For` [is
    believed](../how-to/set-up-https.md#pass-on-the-visitors-address). Unset, loopback and private
    peers are, within limits. `none` believes nobody."""
    country_header: HeaderName | None = None
    """The header in which a trusted proxy names the visitor's
    [country](../how-to/count-clicks-by-country.md), such as `CF-IPCountry`."""
    geoip_file: LocalPath | None = None
    """A GeoIP file in MaxMind's format, for regions, cities and visitors without that header."""
    templates: LocalPath | None = None
    """A folder of [your own pages](../how-to/customise-visitor-pages.md)."""

    # --- Signing in ---
    admin_url: Annotated[WebAddress, AfterValidator(check_console_url)] | None = None
    """The console's public address, with which invitations, password resets and single sign-on
    return to it. With [a path](../how-to/set-up-https.md#the-console-under-a-path), the console
    answers only there. Unset, it is that of the admin port."""
    mail_from: MailSender | None = None
    """The sender of mails, such as `Hopline <links@example.com>`."""
    smtp_url: SmtpUrl = None
    """The [mail server](../how-to/manage-users-and-api-keys.md#send-mail) for invitations and
    password resets, such as `smtp://user:password@mail.example.com`. It needs `MAIL_FROM`."""
    oidc_client_id: str | None = None
    """Hopline's client id at the provider of [single
    sign-on](../how-to/set-up-single-sign-on.md)."""
    oidc_issuer: IssuerUrl | None = None
    """The issuer URL of that OpenID Connect provider. It needs `OIDC_CLIENT_ID`."""
    oidc_client_secret: SecretStr | None = None
    """The client's secret. A public client has none."""
    oidc_email_domains: EmailDomains = ()
    """The email domains whose people get an account at their first sign-in. Unset, only invited
    people do."""
    oidc_groups_claim: str | None = None
    """The claim that lists a user's groups, which map to the teams of the same names."""
    password_sign_in: bool = True
    """Lets users sign in with a password. Turn it off to allow only single sign-on."""
    require_two_factor: bool = False
    """Makes every user set up [two-factor
    sign-in](../how-to/manage-users-and-api-keys.md#two-factor-sign-in) before they, or their keys,
    can do anything else."""

    # --- Codes ---
    code_strategy: Literal["scrambled", "sequential", "lcg", "snowflake", "random", "hash"] = (
        "scrambled"
    )
    """How codes are [generated](codes.md#generated-codes)."""
    code_alphabet: Literal["base62", "base36"] | None = None
    """Under `base36`, every code ignores case. The first start fixes the alphabet, as `base62` if
    this is unset. Later it may be left out, but not changed."""
    code_length: Annotated[int, Field(ge=1, le=MAX_GENERATED_LENGTH)] = 7
    """The length of generated codes. When one length is used up, the next follows."""
    reserved_words: TextList = ()
    """Words that no new code may be, in any case, besides the [built-in
    ones](codes.md#custom-codes)."""

    # --- Links and retention ---
    redirect_status: Annotated[int, AfterValidator(_check_status)] = 302
    """The status of new links that name none: 301, 302, 303, 307 or 308."""
    target_schemes: AppSchemes = ()
    """The [schemes of apps](../how-to/open-apps.md) to which links may lead, such as
    `weixin,myapp`. Links may always lead to `http`, `https`, `mailto`, `tel` and `sms`."""
    max_lifetime: Seconds | None = None
    """The longest time from a link's creation to its `expires_at`. With it, every new link
    [expires](links.md#start-and-expiry)."""
    default_lifetime: Seconds | None = None
    """The lifetime of new links without `expires_at`, counted from their start, such as `90d`."""
    archive_after: Seconds | None = None
    """How long after its end a link moves to the [archive](links.md#the-archive)."""
    trash_retention: Seconds = 30 * DAY
    """How long a deleted link stays in the trash, from which it can be restored."""
    click_retention: Seconds | None = None
    """How long clicks [keep their details](analytics.md#retention). Totals stay."""
    audit_retention: Seconds = 2 * 365 * DAY
    """How long the audit log and closed abuse reports are kept."""

    # --- Rate limits ---
    create_rate: Annotated[int, Field(ge=0, le=1_000_000)] = 1000
    """New links a second for each user. 0 is no [limit](rate-limits.md)."""
    anonymous: bool = False
    """Lets [anyone create links](../how-to/block-phishing-and-abuse.md#let-anyone-create-links)."""
    anonymous_rate: Annotated[int, Field(ge=1, le=10_000)] = 10
    """Anonymous links a minute for each address."""
    scan_rate: Annotated[int, Field(ge=0, le=1000)] = 10
    """Unknown codes a second for each address. 0 is no limit."""
    scan_burst: Annotated[int, Field(ge=1, le=1_000_000)] = 200
    """Unknown codes at once for each address."""
    visit_rate: Annotated[int, Field(ge=0, le=100_000)] = 0
    """Visits a second for each address. 0 is no limit."""
    visit_burst: Annotated[int, Field(ge=1, le=1_000_000)] = 200
    """Visits at once for each address."""
    edge_rate: Annotated[int, Field(ge=0, le=100_000)] = 0
    """Visits a second for each edge process. 0 is no limit."""

    # --- Hot links ---
    hot_rate: Annotated[int, Field(ge=1)] = 1000
    """The visits a minute that make a link [hot](../how-to/prepare-for-a-traffic-spike.md)."""
    hot_limit: Annotated[int, Field(ge=1, le=10_000)] = 1000
    """The most links that are hot or pinned at once."""

    # --- Phishing and malware ---
    threat_feeds: Annotated[ThreatFeeds, Field(repr=False)] = ()
    """Up to 20 files or URLs of [threat
    feeds](../how-to/block-phishing-and-abuse.md#subscribe-to-threat-feeds)."""
    threat_feed_interval: Seconds = HOUR
    """How often the worker fetches each feed. A restart fetches none early, and a failed fetch is
    retried within 5 minutes. URLhaus allows no less than `5m`."""
    safe_browsing_key: Key | None = None
    """A key to [Google Safe Browsing](../how-to/block-phishing-and-abuse.md)."""
    web_risk_key: Key | None = None
    """A key to Google Web Risk, instead."""
    google_url: WebAddress | None = None
    """The base address of a relay to Google's service."""
    google_outage: Literal["allow", "refuse"] = "allow"
    """What happens to a target that could not be checked."""
    recheck_rate: Annotated[int, Field(ge=1, le=6000)] | None = None
    """Links a minute that Google checks again. Unset, it is 60, within [Web Risk's free
    calls](../how-to/block-phishing-and-abuse.md#what-web-risk-costs). Setting it lifts that
    budget."""

    # --- Webhooks ---
    webhook_networks: Networks = ()
    """The private or loopback addresses and networks that
    [webhooks](../how-to/send-events-with-webhooks.md#receivers-in-your-own-network) may reach, such
    as `10.1.2.0/24`. Every user's webhooks may."""

    # --- A cluster's servers ---
    database_url: Annotated[ServiceUrl | None, NoDecode, url_with_scheme(DATABASE_SCHEMES)] = None
    """[PostgreSQL, MySQL or MariaDB](../how-to/run-a-cluster.md) for links and accounts, instead of
    SQLite in the data folder."""
    replica_urls: ReplicaUrls = ()
    """Up to 32 [read replicas](../how-to/add-redis-and-replicas.md) of that database."""
    partitioned: bool = False
    """Makes the first start split the links into [partitions](../how-to/shard-the-database.md)."""
    redis_url: Annotated[ServiceUrl | None, NoDecode, url_with_scheme(REDIS_SCHEMES)] = None
    """[Redis or Valkey](../how-to/add-redis-and-replicas.md), which is the shared cache, holds rate
    limits, and carries clicks from the edges to the workers."""
    kafka_servers: KafkaServers = None
    """[Kafka's](../how-to/carry-clicks-with-redis-or-kafka.md) bootstrap servers, which carry the
    clicks instead."""
    clickhouse_url: Annotated[ServiceUrl | None, NoDecode, url_with_scheme(CLICKHOUSE_SCHEMES)] = (
        None
    )
    """[ClickHouse](../how-to/store-clicks-in-clickhouse.md) for clicks, instead of DuckDB in the
    data folder."""
    clickhouse_cluster: ClusterName | None = None
    """The name of a [cluster](../how-to/shard-and-replicate-clickhouse.md) in ClickHouse's
    `remote_servers`, over whose shards and replicas the clicks are spread."""

    # --- CDN ---
    cdn: Provider | None = None
    """The [CDN](../how-to/put-a-cdn-in-front.md) to send headers for and to purge. An edge needs no
    other CDN setting."""
    cdn_urls: CdnUrls = ()
    """Up to 32 Varnish nodes, or another base address for the provider's API."""
    cdn_key: Key | None = None
    """Cloudflare's or Fastly's API token."""
    cdn_zones: CdnZones = ()
    """Up to 32 ids of Cloudflare zones or Fastly services."""
    cdn_hot_links: bool = False
    """Lets the CDN [cache hot links](../how-to/prepare-for-a-traffic-spike.md) for 1 to 24
    hours."""
    cdn_purge_rate: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    """Purge calls a minute, or tags a minute for Fastly. Unset, it [depends on the
    CDN](../how-to/put-a-cdn-in-front.md#purging)."""

    # --- Sizes and timeouts ---
    cache_size: Bytes = 64 << 20
    """Each edge's memory for links. A link counts as its code, target, title and rules, plus 128
    bytes, or 540 without the compiled path."""
    compiled: bool = True
    """Whether edges use the [compiled redirect path](../how-to/use-the-compiled-path.md), if it
    was built."""
    warm_links: Annotated[int, Field(ge=0)] = 3_000_000
    """How many of the most visited links the worker loads into an empty Redis."""
    import_size: Annotated[Bytes, at_least(1)] = 1 << 30
    """The largest file of links to [import](import-files.md#limits), and the most that a workbook
    may unpack to. A gzipped file may unpack to 20 times as much."""
    # A batch that did not fit into an empty spool would hold up all later ones, hence the minimum.
    spool_size: Annotated[Bytes, at_least(64)] = 1 << 30
    """Disk space for clicks that wait to be stored, including those in a broker: about 46 bytes
    each, and `64MB` at least. Past it, clicks are dropped and logged, and redirects continue."""
    click_memory: Annotated[Bytes, at_least(256)] = 512 << 20
    """Memory for DuckDB and its reports, `256MB` at least. A report that needs more uses the data
    folder's disk."""
    max_connections: Annotated[int, Field(ge=1)] = 20_000
    """Connections for each edge, or fewer if the limit on open files demands it. Further ones get
    503."""
    request_timeout: Seconds = 10
    """The time for a request to arrive, on both ports."""
    idle_timeout: Seconds = 75
    """How long a connection may be idle between requests. Keep it above the proxy's."""
    stop_delay: Annotated[Seconds, Field(le=HOUR)] | None = None
    """How long a [stopping edge](../how-to/deploy.md#restart-without-downtime) keeps serving while
    it reports that it is not ready, up to `1h`."""
    spool_drain_timeout: Annotated[Seconds, Field(le=DAY)] = 10
    """How long it then waits for its clicks to be stored through the broker, up to `1d`."""

    # --- Logs ---
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The lowest level that is logged."""
    log_format: Literal["auto", "text", "json"] = "auto"
    """`auto` is text on a terminal and JSON elsewhere."""

    # --- The command line ---
    url: WebAddress | None = None
    """The admin port that commands use, such as `https://admin.example.com`. It needs `KEY`."""
    key: Key | None = None
    """The API key that commands send, instead of the data folder's token."""

    @field_validator("country_header")
    @classmethod
    def _needs_a_proxy(cls, name: str | None, info: ValidationInfo) -> str | None:
        if name and not info.data.get("trusted_proxies"):
            raise ValueError("it is believed only from TRUSTED_PROXIES, so set that too")
        return name

    @field_validator("smtp_url")
    @classmethod
    def _needs_a_sender(cls, value: object, info: ValidationInfo) -> object:
        if value and not info.data.get("mail_from"):
            raise ValueError("mails need a sender, so set MAIL_FROM too")
        return value

    @field_validator("oidc_issuer")
    @classmethod
    def _needs_a_client(cls, value: object, info: ValidationInfo) -> object:
        if value and not info.data.get("oidc_client_id"):
            raise ValueError("set OIDC_CLIENT_ID too")
        return value

    @field_validator("oidc_client_secret", "oidc_email_domains", "oidc_groups_claim")
    @classmethod
    def _needs_an_issuer(cls, value: object, info: ValidationInfo) -> object:
        if value and not info.data.get("oidc_issuer"):
            raise ValueError("it is for single sign-on, so set OIDC_ISSUER too")
        return value

    @field_validator("web_risk_key")
    @classmethod
    def _excludes_safe_browsing(
        cls, key: SecretStr | None, info: ValidationInfo
    ) -> SecretStr | None:
        if key and info.data.get("safe_browsing_key"):
            raise ValueError("set either this or SAFE_BROWSING_KEY")
        return key

    @field_validator("replica_urls", "partitioned")
    @classmethod
    def _needs_a_server(cls, value: object, info: ValidationInfo) -> object:
        if value and not info.data.get("database_url"):
            raise ValueError("it is for a database on a server, so set DATABASE_URL too")
        return value

    @field_validator("clickhouse_cluster")
    @classmethod
    def _needs_clickhouse(cls, value: object, info: ValidationInfo) -> object:
        if value and not info.data.get("clickhouse_url"):
            raise ValueError("it is for ClickHouse, so set CLICKHOUSE_URL too")
        return value

    @field_validator("cdn_urls", "cdn_key", "cdn_zones", "cdn_hot_links", "cdn_purge_rate")
    @classmethod
    def _needs_a_cdn(cls, value: object, info: ValidationInfo) -> object:
        if value and not info.data.get("cdn"):
            raise ValueError("it is for a CDN, so set CDN too")
        return value

    @field_validator("default_lifetime")
    @classmethod
    def _fits_the_maximum(cls, seconds: int | None, info: ValidationInfo) -> int | None:
        if seconds and seconds > (info.data.get("max_lifetime") or seconds):
            raise ValueError("it cannot be longer than MAX_LIFETIME")
        return seconds

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        # load_settings merges the sources, so that an error can say which one to correct.
        return (init_settings,)

    @property
    def broker_url(self) -> ServiceUrl | None:
        """The server that carries clicks from the edges to the workers, if there is one."""
        return self.kafka_servers or self.redis_url

    @property
    def public_url(self) -> str:
        """The address that short URLs on the default domain start with."""
        return self.base_url or normalize_web_address(f"http://localhost:{self.port}")

    @property
    def console_url(self) -> str:
        """The address that every address into the console starts with."""
        host = "localhost" if self.admin_host in ("", "0.0.0.0", "::") else self.admin_host
        return self.admin_url or f"http://{spelt((host, self.admin_port))}"
