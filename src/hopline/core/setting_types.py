"""The types of the settings' values, which parse and check the text that an operator wrote.

A validator's `ValueError` is shown after the setting's name, so it says what to write instead.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from email.utils import parseaddr
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Annotated

import ada_url
from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, SecretStr
from pydantic_settings import NoDecode

from hopline.core.clock import DAY, HOUR, MINUTE
from hopline.core.service_urls import (
    DATABASE_SCHEMES,
    KAFKA_SCHEMES,
    MAX_HOSTS,
    SMTP_SCHEMES,
    ServiceUrl,
    is_loopback,
    is_on,
)
from hopline.core.urls import FORBIDDEN_SCHEMES, canonical_host

MAX_APP_SCHEMES = 200
MAX_FORMER_HOSTS = 100
MAX_THREAT_FEEDS = 20

SECONDS_PER_UNIT = {"s": 1, "m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY, "y": 365 * DAY}
BYTES_PER_UNIT = {"kb": 1 << 10, "mb": 1 << 20, "gb": 1 << 30}


def parse_duration(value: object) -> int:
    """Return the seconds in a duration such as `15m`. A number without a unit is seconds."""
    return _parse_quantity(value, SECONDS_PER_UNIT | {"": 1}, "30s, 15m, 12h or 90d")


def parse_size(value: object) -> int:
    """Return the bytes in a size such as `64MB`."""
    return _parse_quantity(value, BYTES_PER_UNIT, "64MB or 2GB")


def at_least(megabytes: int) -> AfterValidator:
    """Return a validator that refuses a smaller size."""

    def check(size: int) -> int:
        if size < megabytes << 20:
            raise ValueError(f"allow {megabytes}MB at least")
        return size

    return AfterValidator(check)


def url_with_scheme(schemes: tuple[str, ...]) -> PlainValidator:
    """Return a validator that parses a server's URL, which must have one of the schemes."""
    return PlainValidator(lambda text: ServiceUrl.parse(str(text), schemes))


def normalize_web_address(value: str) -> str:
    """Return an HTTP or HTTPS base address as a browser reads it, without a trailing slash."""
    url = ada_url.URL(value) if ada_url.check_url(value) else None
    if url is None or url.protocol not in ("http:", "https:"):
        raise ValueError("write an address that starts with http:// or https://")
    if url.href != url.origin + url.pathname:
        raise ValueError("leave out the user name, password, query and fragment")
    return url.href.rstrip("/")


def _parse_quantity(value: object, units: Mapping[str, int], example: str) -> int:
    match = re.fullmatch(r"([0-9]{1,9}) ?([a-z]*)", str(value).strip().lower())
    if not match or match[2] not in units or int(match[1]) == 0:
        raise ValueError(f"write a positive number with a unit, such as {example}")
    return int(match[1]) * units[match[2]]


def _expand_home(path: Path) -> Path:
    try:
        return path.expanduser()
    except RuntimeError:
        raise ValueError(f"there is no home folder {path.parts[0]}") from None


def _split_list(value: object) -> list[str]:
    items = value if isinstance(value, list | tuple) else str(value).split(",")
    return [text for item in items if (text := str(item).strip())]


def _parse_networks(value: object) -> list[IPv4Network | IPv6Network]:
    items = _split_list(value)
    if [item.lower() for item in items] == ["none"]:
        return []
    return [ip_network(item, strict=False) for item in items]


def _check_key(value: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[!-~]{20,512}", value.get_secret_value()):
        raise ValueError("use 20 to 512 ASCII characters without spaces")
    return value


def _check_threat_feeds(sources: tuple[str, ...]) -> tuple[str, ...]:
    if len(sources) > MAX_THREAT_FEEDS:
        raise ValueError(f"name {MAX_THREAT_FEEDS} at most")
    for number, source in enumerate(sources, 1):
        is_web = source.lower().startswith(("http://", "https://"))
        if "://" in source and not (is_web and ada_url.check_url(source) and source.isprintable()):
            raise ValueError(f"number {number} is neither a file nor an http or https address")
    return sources


def _check_app_schemes(texts: tuple[str, ...]) -> tuple[str, ...]:
    if len(texts) > MAX_APP_SCHEMES:
        raise ValueError(f"name {MAX_APP_SCHEMES} at most")
    schemes = [text.lower().removesuffix("//").removesuffix(":") for text in texts]
    for scheme in schemes:
        if not re.fullmatch(r"[a-z][-+.a-z0-9]{0,127}", scheme):
            raise ValueError("write schemes with commas between them, such as weixin,myapp")
        if scheme in FORBIDDEN_SCHEMES:
            raise ValueError(f"{scheme} is never allowed, because it can harm visitors")
    return tuple(dict.fromkeys(schemes))


def _check_cluster_name(name: str) -> str:
    if not re.fullmatch(r"[-.\w]{1,100}", name, re.ASCII):
        raise ValueError("write the name as system.clusters lists it, without quotes or a macro")
    return name


def _check_header_name(name: str) -> str:
    if not re.fullmatch(r"[-_A-Za-z0-9]{1,64}", name):
        raise ValueError("write the name of a header, such as CF-IPCountry")
    return name


def _check_cdn_urls(urls: tuple[str, ...]) -> tuple[str, ...]:
    if len(urls) > MAX_HOSTS:
        raise ValueError(f"name {MAX_HOSTS} at most")
    return tuple(dict.fromkeys(map(normalize_web_address, urls)))


def _check_cdn_zones(zones: tuple[str, ...]) -> tuple[str, ...]:
    if len(zones) > MAX_HOSTS or not all(re.fullmatch(r"[-\w]{1,64}", z, re.ASCII) for z in zones):
        raise ValueError(f"write up to {MAX_HOSTS} ids, not the zones' names")
    return tuple(dict.fromkeys(zones))


def _parse_replica_urls(value: object) -> tuple[ServiceUrl, ...]:
    """Return one URL for each replica, also where a URL names several hosts."""
    # A comma may also be in a password, so only one before a scheme separates two URLs.
    texts = value if isinstance(value, list | tuple) else re.split(r",\s*(?=\w+://)", str(value))
    urls = [ServiceUrl.parse(str(text), DATABASE_SCHEMES) for text in texts]
    replicas = tuple(replace(url, hosts=(host,)) for url in urls for host in url.hosts)
    if len(replicas) > MAX_HOSTS:
        raise ValueError(f"name {MAX_HOSTS} at most")
    return replicas


def _parse_kafka_servers(value: object) -> ServiceUrl:
    text = ",".join(_split_list(value)) if isinstance(value, list) else str(value)
    return ServiceUrl.parse(text if "://" in text else f"kafka://{text}", KAFKA_SCHEMES)


def _parse_smtp_url(value: object) -> ServiceUrl:
    url = ServiceUrl.parse(str(value), SMTP_SCHEMES)
    if len(url.hosts) > 1 or url.path or url.options.keys() - {"starttls"}:
        raise ValueError("name one server, with no path, and no option but starttls")
    is_plain = not is_on(url.options.get("starttls", "true")) and url.scheme == "smtp"
    if is_plain and url.user and not is_loopback(url.hosts[0][0]):
        raise ValueError("a password is sent only over TLS, so leave out starttls=false")
    return url


def _check_mail_sender(sender: str) -> str:
    if not (sender.isprintable() and re.fullmatch(r"[^\s@]+@[^\s@]+", parseaddr(sender)[1])):
        raise ValueError("write an address, such as Hopline <links@example.com>")
    return sender


def _check_issuer(address: str) -> str:
    url = ada_url.URL(address)
    if url.protocol != "https:" and not is_loopback(url.hostname):
        raise ValueError("write an address that starts with https://")
    return address.removesuffix("/.well-known/openid-configuration")


def _check_email_domains(texts: tuple[str, ...]) -> tuple[str, ...]:
    domains = tuple(text.lower().removeprefix("@") for text in texts)
    if not all(re.fullmatch(r"[-\w]+(\.[-\w]+)*", domain) for domain in domains):
        raise ValueError("write whole domains, such as example.com, with commas between")
    return domains


def normalize_former_hosts(texts: tuple[str, ...]) -> tuple[str, ...]:
    """Return the host names in ASCII. Each may be written as the `BASE_URL` that it once was."""
    if len(texts) > MAX_FORMER_HOSTS:
        raise ValueError(f"name at most {MAX_FORMER_HOSTS} hosts")
    addresses = [text if "://" in text else f"https://{text}" for text in texts]
    if any("*" in each or not ada_url.check_url(each) for each in addresses):
        raise ValueError("write whole hosts, such as old.example.com, with commas between")
    return tuple(canonical_host(ada_url.URL(each).hostname) for each in addresses)


LocalPath = Annotated[Path, AfterValidator(_expand_home)]
Port = Annotated[int, Field(ge=0, le=65535)]
Seconds = Annotated[int, BeforeValidator(parse_duration)]
Bytes = Annotated[int, BeforeValidator(parse_size)]
TextList = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split_list)]
Networks = Annotated[
    tuple[IPv4Network | IPv6Network, ...], NoDecode, BeforeValidator(_parse_networks)
]
WebAddress = Annotated[str, AfterValidator(normalize_web_address)]
Key = Annotated[SecretStr, AfterValidator(_check_key)]
ClusterName = Annotated[str, AfterValidator(_check_cluster_name)]

HeaderName = Annotated[str, AfterValidator(_check_header_name)]
SmtpUrl = Annotated[ServiceUrl | None, NoDecode, PlainValidator(_parse_smtp_url)]
MailSender = Annotated[str, AfterValidator(_check_mail_sender)]
IssuerUrl = Annotated[WebAddress, AfterValidator(_check_issuer)]
EmailDomains = Annotated[TextList, AfterValidator(_check_email_domains)]
FormerHosts = Annotated[TextList, AfterValidator(normalize_former_hosts)]
AppSchemes = Annotated[TextList, AfterValidator(_check_app_schemes)]
ThreatFeeds = Annotated[TextList, AfterValidator(_check_threat_feeds)]
CdnUrls = Annotated[TextList, AfterValidator(_check_cdn_urls)]
CdnZones = Annotated[TextList, AfterValidator(_check_cdn_zones)]
ReplicaUrls = Annotated[tuple[ServiceUrl, ...], NoDecode, PlainValidator(_parse_replica_urls)]
KafkaServers = Annotated[ServiceUrl | None, NoDecode, PlainValidator(_parse_kafka_servers)]
