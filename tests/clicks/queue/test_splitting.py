import msgspec
import pytest

from hopline.clicks.models.batches import Batch, DictColumn
from hopline.clicks.queue.kafka.broker import split
from tests.support.clicks import batch, click

CLICKS = [click(n, time=float(n), referrer=b"https://example.com/%d" % (n // 3)) for n in range(99)]


def clicks_of(part):
    headers = (column.rows() for column in (part.user_agents, part.referrers, part.countries))
    return zip(part.times, part.link_ids, part.addresses, *headers, part.arms, strict=True)


def test_parts_fit_and_hold_every_click_under_ids_that_are_the_same_each_time():
    payload = batch(*CLICKS).encode()
    parts = split(payload, 600)
    batches = list(map(Batch.decode, parts))
    assert max(map(len, parts)) <= 600
    assert [each for part in batches for each in clicks_of(part)] == CLICKS
    assert len({part.id for part in batches}) == len(parts)
    assert split(payload, 600) == parts


@pytest.mark.parametrize(
    "payload",
    [
        b"garbage" * 100,
        batch(click(referrer=b"x" * 500)).encode(),
        msgspec.structs.replace(batch(*CLICKS), referrers=DictColumn([b""], [7] * 99)).encode(),
    ],
    ids=["garbage", "one click", "index"],
)
def test_what_cannot_be_split_by_clicks_is_cut_and_kept_whole(payload):
    parts = split(payload, 300)
    assert max(map(len, parts)) <= 300
    assert b"".join(parts) == payload
