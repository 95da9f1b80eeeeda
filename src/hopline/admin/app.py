"""The application on the admin port."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import PlainTextResponse

from hopline.admin import domains, links, stats
from hopline.admin.fields import PROBLEMS
from hopline.admin.gate import Gate
from hopline.admin.problems import answer_errors_with_problems
from hopline.admin.services import Services, services_of
from hopline.links.listing import Listing

API = "/api/v1"
OPENAPI = f"{API}/openapi.json"


class _Application(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Adds the key, which the gate checks before FastAPI sees a request."""
        document = super().openapi()
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"key": []}]
        return document


def create_app(services: Services, request_timeout: float) -> FastAPI:
    app = _Application(
        title="Hopline",
        version=version("hopline"),
        openapi_url=OPENAPI,
        # FastAPI's reference pages load scripts from another host.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.services = services
    for router in (links.router, stats.router, domains.router):
        app.include_router(router, prefix=API, responses=PROBLEMS)
    probes = {
        f"{prefix}/-/{probe.__name__}": probe
        for prefix in ("", services.domains.site.base_path)
        for probe in (health, ready)
    }
    for path, probe in probes.items():
        app.add_route(path, probe, include_in_schema=False)
    answer_errors_with_problems(app)
    app.add_middleware(
        Gate,
        authenticator=services.authenticator,
        open_paths={OPENAPI, *probes},
        timeout=request_timeout,
    )
    return app


async def health(request: Request) -> PlainTextResponse:
    return PlainTextResponse("ok\n")


async def ready(request: Request) -> PlainTextResponse:
    await services_of(request).links.page(Listing(limit=1))
    return PlainTextResponse("ok\n")
