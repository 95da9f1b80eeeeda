"""Parses the URLs of the servers that Hopline uses: databases, brokers, caches and mail."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from ipaddress import ip_address
from urllib.parse import parse_qsl, quote, unquote

MAX_HOSTS = 32
DATABASE_SCHEMES = ("postgresql", "postgres", "mysql", "mariadb")
REDIS_SCHEMES = tuple(
    f"{name}{kind}" for kind in ("", "+sentinel", "+cluster") for name in ("redis", "rediss")
)
REDIS_SCHEMES += ("unix",)
KAFKA_SCHEMES = ("kafka", "kafkas")
SMTP_SCHEMES = ("smtp", "smtps")
CLICKHOUSE_SCHEMES = ("http", "https", "clickhouse")

# Other names for the same schemes, as other clients and hosted services write them.
_SYNONYMS = {
    **{scheme.replace("redis", "valkey"): scheme for scheme in REDIS_SCHEMES},
    **{f"postgresql+{driver}": "postgresql" for driver in ("psycopg", "psycopg2", "asyncpg")},
    **{f"{name}+pymysql": name for name in ("mysql", "mariadb")},
    **dict.fromkeys(("mysql2", "mysql+mysqldb"), "mysql"),
    **dict.fromkeys(("plaintext", "sasl_plaintext"), "kafka"),
    **dict.fromkeys(("ssl", "sasl_ssl", "kafka+ssl"), "kafkas"),
    "clickhousedb": "clickhouse",
    "clickhouses": "https",
}
# A URL with one of these schemes may name a Unix socket, or leave the host out.
_LOCAL_SCHEMES = (*DATABASE_SCHEMES, "unix")
_SWITCHES = dict.fromkeys(("true", "yes", "on", "1"), True)
_SWITCHES |= dict.fromkeys(("false", "no", "off", "0"), False)

# The password reaches to the last @, so that one which was not escaped still works.
_URL = re.compile(r"([A-Za-z][-+\w]*)://(?:([^:]*)(?::(.*))?@)?([^/?@]*)/?([^?@]*)\??([^@]*)")
_OPTION = re.compile(r"\?\w+=")
_HOST = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([-\w.]+))(?::([0-9]{1,5}))?")
_LOCAL_HOST = re.compile(r"(%2[Ff][^:]*)?()(?::([0-9]{1,5}))?")

Host = tuple[str, int | None]  # a name, and a port if one was given


@dataclass(frozen=True)
class ServiceUrl:
    """The parsed URL of a service, which may name several servers.

    `str` and `repr` leave out the password, and also the options, which may hold one.
    """

    scheme: str
    hosts: tuple[Host, ...]
    path: str
    user: str = ""
    password: str = field(default="", repr=False)
    options: Mapping[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def parse(cls, text: str, schemes: Collection[str]) -> "ServiceUrl":
        """Parse a URL with one of these schemes, or raise `ValueError`.

        The error never repeats the text, which may hold a password.
        """
        match = _URL.fullmatch(text.strip())
        written = match[1].lower() if match else ""
        if not match or (scheme := _SYNONYMS.get(written, written)) not in schemes:
            raise ValueError(f"write a URL that starts with {':// or '.join(schemes)}://")
        _, user, password, hosts, path, query = match.groups("")
        if _OPTION.search(user + password):
            raise ValueError("write an @ in an option as %40, and a ? in a password as %3F")
        path, user, password = map(unquote, (path, user, password))
        # A plus sign does not stand for a space here, because it may be part of a password.
        options = dict(parse_qsl(query.replace("+", "%2B")))
        user = options.pop("user", options.pop("username", user))
        password = options.pop("password", password)
        return cls(scheme, _hosts(hosts, scheme in _LOCAL_SCHEMES), path, user, password, options)

    def hosts_with(self, usual_port: int) -> list[tuple[str, int]]:
        """Return each server's name and port, with `usual_port` where the URL gives none."""
        return [(name, port or usual_port) for name, port in self.hosts]

    def __str__(self) -> str:
        return f"{self.scheme}://{','.join(map(spelt, self.hosts))}/{self.path}".removesuffix("/")


def is_on(value: str) -> bool:
    """Parse a boolean option, such as `true` or `off`. Raise `ValueError` for any other value."""
    if value.lower() not in _SWITCHES:
        raise ValueError("write a switch among its options as true or false")
    return _SWITCHES[value.lower()]


def is_loopback(host: str) -> bool:
    """Return whether a host's name or address is this machine's own, so that it needs no TLS."""
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _hosts(text: str, may_be_local: bool) -> tuple[Host, ...]:
    """Parse the list of servers. The name of a local one is a socket's path, or is empty."""
    hosts = []
    for part in text.split(",", MAX_HOSTS - 1):
        match = _HOST.fullmatch(part.strip())
        if not match and may_be_local and (part or not text):
            match = _LOCAL_HOST.fullmatch(part)
        if not match or not 0 < int(match[3] or 1) <= 65535:
            raise ValueError(f"name 1 to {MAX_HOSTS} servers as host:port, with commas between")
        hosts.append((unquote(match[1] or match[2]), int(match[3]) if match[3] else None))
    return tuple(hosts)


def spelt(host: Host) -> str:
    """Format a server as `host:port`, as it is written in a URL."""
    name, port = host
    name = quote(name, safe=":")
    return (f"[{name}]" if ":" in name else name) + (f":{port}" if port else "")
