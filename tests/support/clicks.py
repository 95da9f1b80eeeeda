import uuid
from ipaddress import ip_address

from hopline.clicks.model import Batch, Coded
from tests.support.visitors import BROWSER

NOON = 1_772_366_400.0  # 2026-03-01T12:00Z


def click(link_id=1, time=NOON, address="203.0.113.9", agent=None, referrer=b""):
    agent = BROWSER.encode() if agent is None else agent
    return time, link_id, ip_address(address).packed, agent, referrer


def batch(*clicks):
    times, link_ids, addresses, agents, referrers = map(list, zip(*clicks, strict=True))
    return Batch(uuid.uuid4(), times, link_ids, addresses, Coded.of(agents), Coded.of(referrers))
