"""The links' services on a given database, without a server around them."""

from hopline.accounts.model import OPERATOR
from hopline.links.model import Draft, Options
from hopline.settings import Settings
from hopline.wiring.admin import link_service


def open_links(database, clock, **settings):
    return link_service(Settings(**{"base_url": "https://sho.rt", **settings}), database, clock)


def draft(url="https://example.com/", code=None, reuse=True, **options):
    return Draft(Options(url=url, **options), code, reuse)


async def create(links, url="https://example.com/", **fields):
    return (await links.create(OPERATOR, draft(url, **fields))).link
