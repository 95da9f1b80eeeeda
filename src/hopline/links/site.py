"""The address under which an installation's short links live."""

from urllib.parse import quote

import ada_url

from hopline.links.canonical import canonical_host, canonical_path

_LOOPBACK = frozenset({"localhost", "127.0.0.1", "[::1]"})


class Site:
    def __init__(self, base_url: str) -> None:
        base = ada_url.URL(base_url)
        host = canonical_host(base.hostname)
        self.host = base.host
        self.base_path = base.pathname.rstrip("/")
        self._root = f"{base.origin}{self.base_path}/"
        self._hosts = _LOOPBACK if host in _LOOPBACK else {host}
        self._port = base.port
        self._tidy_path = canonical_path(self.base_path).rstrip("/")

    def short_url(self, code: str) -> str:
        return self._root + (code if code.isascii() else quote(code))

    def is_short_link(self, target: str) -> bool:
        """Whether a serialised target could be one of this site's links, however it is spelt."""
        authority = target.split("/", 3)[2]
        hostname, port = authority, ""
        if ":" in authority and not authority.endswith("]"):
            hostname, _, port = authority.rpartition(":")
        if canonical_host(hostname) not in self._hosts:
            return False
        # A site on a port of its own, as on a laptop, shares its host with other programs.
        if self._port and port != self._port:
            return False
        # An edge reads the path as it is sent, and a proxy before it may tidy the path up.
        path = ada_url.URL(target).pathname
        return _is_below(path, self.base_path) or _is_below(canonical_path(path), self._tidy_path)


def _is_below(path: str, base_path: str) -> bool:
    return path.startswith(base_path + "/") and path != base_path + "/"
