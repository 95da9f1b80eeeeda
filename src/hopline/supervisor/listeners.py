"""Opens the ports. The supervisor keeps them, so connections wait while a child restarts."""

import errno
import socket

from hopline.errors import SetupError

BACKLOG = 4096


def listen(host: str, port: int, flag: str, count: int = 1) -> list[socket.socket]:
    """`count` sockets on one port, among which the system shares out the connections."""
    try:
        family, _, _, _, address = _resolve(host, port)
        # Binding without SO_REUSEPORT first shows whether another server has the port.
        alone = _bound(family, address, shared=False)
        if count == 1:
            return [alone]
        with alone:
            address = alone.getsockname()
        return [_bound(family, address, shared=True) for _ in range(count)]
    except UnicodeError:
        raise SetupError(f"cannot listen on {host}: it is no host name or address") from None
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise SetupError(f"port {port} is in use; choose another with {flag}") from None
        raise SetupError(f"cannot listen on {host} port {port}: {error.strerror}") from None


def port_of(listener: socket.socket) -> int:
    port: int = listener.getsockname()[1]
    return port


def local_url(listener: socket.socket) -> str:
    """Where a program on this machine reaches the listener."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _resolve(
    host: str, port: int
) -> tuple[socket.AddressFamily, int, int, str, tuple[object, ...]]:
    choices = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    return min(choices, key=lambda choice: choice[0] != socket.AF_INET)


def _bound(
    family: socket.AddressFamily, address: tuple[object, ...], shared: bool
) -> socket.socket:
    listener = socket.socket(family, socket.SOCK_STREAM)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, shared)
        if family == socket.AF_INET6:
            listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
        listener.bind(address)
        listener.listen(BACKLOG)
    except OSError:
        listener.close()
        raise
    return listener
