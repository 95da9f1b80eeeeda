"""A real mail server, which is aiosmtpd, and keeps what it receives."""

import email
import email.policy
import re
from contextlib import contextmanager

from aiosmtpd.controller import Controller

from tests.support.ports import free_port
from tests.support.waiting import PATIENCE


class Inbox(list):
    """The mails that have arrived. Each has the `recipients` of its envelope."""

    def __init__(self):
        super().__init__()
        self.port = free_port()

    @property
    def settings(self):
        return {"smtp_url": f"smtp://127.0.0.1:{self.port}", "mail_from": "短链 <links@sho.rt>"}

    async def handle_DATA(self, server, session, envelope):  # noqa: N802 - aiosmtpd's name
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        mail.recipients = envelope.rcpt_tos
        self.append(mail)
        return "250 OK"


@contextmanager
def mail_server(**options):
    """Start a server with aiosmtpd's options, and yield its `Inbox`."""
    inbox = Inbox()
    controller = Controller(inbox, "127.0.0.1", inbox.port, ready_timeout=PATIENCE, **options)
    controller.start()
    try:
        yield inbox
    finally:
        controller.stop()


def address_in(mail):
    """Return the one address that a mail's text holds."""
    [address] = re.findall(r"https?://\S+", mail.get_content())
    return address
