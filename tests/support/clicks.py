"""Builds clicks and batches for tests, and imports clicks through the API."""

import uuid
from ipaddress import ip_address

from hopline.clicks.models.batches import Batch
from tests.support.visitors import BROWSER

NOON = 1_772_366_400.0  # 2026-03-01T12:00Z


def click(link_id=1, time=NOON, address="203.0.113.9", agent=None, referrer=b"", country=b""):
    agent = BROWSER.encode() if agent is None else agent
    return time, link_id, ip_address(address).packed, agent, referrer, country, 0


def batch(*clicks):
    return Batch.of([field for each in clicks for field in each])


async def import_clicks(api, *clicks):
    """Import clicks, each given as a time or a dictionary of fields. The default link is `a`."""
    clicks = [{"time": each} if isinstance(each, str) else each for each in clicks]
    defaults = {"code": "a", "time": "2026-03-01T12:00:00Z"}
    clicks = [defaults | {"id": uuid.uuid4().hex} | each for each in clicks]
    answer = (await api.post("/clicks", json={"clicks": clicks})).raise_for_status().json()
    assert answer == {"added": len(clicks), "repeated": 0, "refused": []}


def shares(breakdown):
    return {share["name"]: share["clicks"] for share in breakdown}
