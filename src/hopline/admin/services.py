"""What the routes call."""

from dataclasses import dataclass

from fastapi import Request

from hopline.accounts.service import Authenticator
from hopline.clicks.service import StatsService
from hopline.clock import Clock
from hopline.links.domains import DomainService
from hopline.links.service import LinkService


@dataclass(frozen=True)
class Services:
    authenticator: Authenticator
    links: LinkService
    domains: DomainService
    stats: StatsService
    clock: Clock


def services_of(request: Request) -> Services:
    # Not a FastAPI dependency: resolving one costs more than storing a link.
    services: Services = request.app.state.services
    return services
