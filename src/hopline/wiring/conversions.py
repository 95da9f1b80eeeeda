"""Builds the service that records conversions."""

from hopline.conversions.click_ids import ClickIds
from hopline.conversions.service import ConversionService
from hopline.conversions.store import open_conversion_store
from hopline.core.clock import Clock
from hopline.wiring.backends import Backends
from hopline.wiring.links import LinkServices
from hopline.wiring.resources import startup_errors


def conversion_service(backends: Backends, links: LinkServices, clock: Clock) -> ConversionService:
    """Build the service, with the key under which the edges seal click ids."""
    with startup_errors("the links database"):
        click_ids = ClickIds.load(backends.secrets)
    store = open_conversion_store(backends.database)
    return ConversionService(store, click_ids, links.reader, links.domains, clock)
