"""Sends mail through the operator's SMTP server."""

import contextlib
import logging
import smtplib
import ssl
from collections.abc import Callable, Iterator, Sequence
from email import policy
from email.message import EmailMessage
from email.utils import formatdate, make_msgid, parseaddr
from enum import StrEnum

from hopline.core.concurrency import BoundedExecutor
from hopline.core.errors import Message, UnavailableError
from hopline.core.service_urls import ServiceUrl, is_loopback, is_on

log = logging.getLogger(__name__)

TIMEOUT = 10  # seconds for each step of the conversation
THREADS = 4
MAX_WAITING = 20

Translate = Callable[[Message], str]

# Not every server takes 8-bit text, and Chinese needs it unless it is encoded.
_POLICY = policy.SMTP.clone(cte_type="7bit")


class Delivery(StrEnum):
    """What became of a mail."""

    SENT = "sent"  # the mail server has accepted it
    FAILED = "failed"  # the log says why
    OFF = "off"  # no mail server is set


class Mailer:
    """Sends plain-text mails. `smtp://` needs STARTTLS, unless its URL says `starttls=false`."""

    def __init__(self, server: ServiceUrl | None, sender: str | None) -> None:
        self.is_on = server is not None
        self._server = server
        self._sender = sender or ""
        self._domain = parseaddr(self._sender)[1].rpartition("@")[2]
        self._pool = BoundedExecutor("mails", THREADS, MAX_WAITING)

    async def send(self, recipient: str, subject: str, paragraphs: Sequence[str]) -> Delivery:
        """Hand a mail to the server. A failure is logged and returned, never raised."""
        if self._server is None:
            return Delivery.OFF
        try:
            mail = self._compose(recipient, subject, paragraphs)
            await self._pool.run(self._deliver, self._server, mail, recipient)
        except (OSError, ValueError, UnavailableError) as error:
            log.warning("mail not sent", extra={"server": str(self._server), "reason": repr(error)})
            return Delivery.FAILED
        return Delivery.SENT

    def check(self) -> None:
        """Connect and log in, but send nothing. Blocks, and raises `OSError` or `ValueError`."""
        if self._server:
            with self._session(self._server) as smtp:
                smtp.ehlo_or_helo_if_needed()

    def _compose(self, recipient: str, subject: str, paragraphs: Sequence[str]) -> EmailMessage:
        # SMTP would read `a,b@example.com` as another address than the account's.
        if parseaddr(recipient)[1] != recipient:
            raise ValueError("the recipient is not one plain address")
        mail = EmailMessage(_POLICY)
        mail["From"], mail["To"], mail["Subject"] = self._sender, recipient, subject
        mail["Date"], mail["Message-ID"] = formatdate(), make_msgid(domain=self._domain)
        mail["Auto-Submitted"] = "auto-generated"
        mail.set_content("\n\n".join(paragraphs))
        return mail

    def _deliver(self, server: ServiceUrl, mail: EmailMessage, recipient: str) -> None:
        with self._session(server) as smtp:
            smtp.send_message(mail, to_addrs=[recipient])

    @contextlib.contextmanager
    def _session(self, server: ServiceUrl) -> Iterator[smtplib.SMTP]:
        """Yield a connection that has started TLS and logged in, as far as the URL asks."""
        with contextlib.closing(self._connect(server)) as smtp:
            if server.scheme == "smtp" and _needs_starttls(server, smtp):
                smtp.starttls(context=ssl.create_default_context())
            if not (server.user + server.password).isascii():
                # The error from smtplib would quote a part of the password.
                raise UnicodeError("the user name or the password is not ASCII")
            if server.user:
                smtp.login(server.user, server.password)
            yield smtp
            with contextlib.suppress(OSError):  # The server has any mail already.
                smtp.quit()

    def _connect(self, server: ServiceUrl) -> smtplib.SMTP:
        # Without a name to greet with, smtplib would look up this machine's, which can be slow.
        if server.scheme == "smtps":
            [(host, port)] = server.hosts_with(465)
            tls = ssl.create_default_context()
            return smtplib.SMTP_SSL(host, port, self._domain, timeout=TIMEOUT, context=tls)
        [(host, port)] = server.hosts_with(587)
        return smtplib.SMTP(host, port, self._domain, timeout=TIMEOUT)


def _needs_starttls(server: ServiceUrl, smtp: smtplib.SMTP) -> bool:
    """Return whether to start TLS. Only a server on this machine may fail to offer it."""
    if not is_on(server.options.get("starttls", "true")):
        return False
    smtp.ehlo_or_helo_if_needed()
    return smtp.has_extn("starttls") or not is_loopback(server.hosts[0][0])
