"""The links' services on a given database, without a server around them."""

from contextlib import contextmanager

from hopline.accounts.model import OPERATOR
from hopline.links.listing import Listing
from hopline.links.model import Draft
from hopline.settings import Settings
from hopline.wiring.links import link_services


def open_services(database, clock, **settings):
    return link_services(Settings(**{"base_url": "https://sho.rt", **settings}), database, clock)


@contextmanager
def open_links(database, clock, **settings):
    with open_services(database, clock, **settings) as (links, _):
        yield links


def draft(url="https://example.com/", code=None, code_length=None, domain=None, reuse=True, **rest):
    return Draft({"url": url, **rest}, code, code_length, domain, reuse)


async def create(links, url="https://example.com/", **fields):
    return (await links.create(OPERATOR, draft(url, **fields))).link


async def create_all(links, drafts):
    return [outcome.link for outcome in await links.create_many(OPERATOR, drafts)]


async def walk(links, **listing):
    """The codes on all pages of a list."""
    page = await links.page(Listing(**listing))
    codes = [link.code for link in page.links]
    while page.next_cursor:
        page = await links.page(Listing(**listing, after=page.next_cursor))
        codes += [link.code for link in page.links]
    return codes
