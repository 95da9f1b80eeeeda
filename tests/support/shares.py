"""Shares reports, and reads them as someone without an account does."""

import re

from tests.support.clicks import import_clicks
from tests.support.console import Console
from tests.support.visitors import BROWSER


async def share(holder, query="", **body):
    return (await holder("POST", f"/shares{query}", **body)).raise_for_status().json()


async def read(admin, made, query="", **headers):
    """Get a share's page, with more parameters."""
    token = made["url"].partition("/shared?token=")[2]
    return await Console(admin).get(f"/shared?token={token}&{query}", headers=headers)


def clicks_on(page):
    """Return the total of clicks on a report's page, or the status if the page was refused."""
    return (
        int(re.search(r'id="clicks">(\d+)', page.text)[1]) if page.is_success else page.status_code
    )


async def visit_from(api, code, visitors, **fields):
    """Import one click on a link from each of so many visitors."""
    click = {"code": code, "user_agent": BROWSER, **fields}
    await import_clicks(api, *(click | {"ip": f"203.0.113.{n}"} for n in range(visitors)))
