"""What the tests of the click stores share."""

from decimal import Decimal

from hopline.clicks.models.results import StoredConversion
from hopline.core.clock import microseconds
from tests.support.clicks import click

BOT = b"curl/8"


def referred_by(*hosts, **fields):
    return [click(referrer=f"https://{host}/".encode(), **fields) for host in hosts]


def conversion(number, link_id, time, currency="", amount="0", delay=0):
    """Build the conversion of the click at `time`, which is reported `delay` seconds later."""
    money = currency, Decimal(amount), len(amount.partition(".")[2])
    return StoredConversion(number, link_id, microseconds(time), int(time + delay), *money)


def copied(store):
    totals = []
    store.copy_totals(totals.extend)
    return totals


def summarise_all(store, before):
    while store.summarise(before):
        pass
