"""Made-up clicks, which reach a server's worker through its spool."""

import itertools
import random
import string
import uuid

from bench.samples import REFERRERS, USER_AGENTS
from hopline.clicks.models.batches import Batch, DictColumn
from hopline.core.clock import DAY

BATCH = 20_000
SPAN = 30 * DAY
START = 1_767_225_600  # 2026-01-01T00:00Z
QUIET_CLICKS = 100
BOTS = 30  # bot entries beside the 600 browsers' user agents

_COUNTRIES = ["".join(pair).encode() for pair in itertools.product("ABCDEFGH", repeat=2)]


def month_of_clicks(count, link_ids, began=START, span=SPAN, evenly=None):
    """Yield batches of clicks in time order, spread log-uniformly over the links.

    The first link is the busiest. Some evenly spaced clicks go to the ids in `evenly` instead, one
    for each entry. By default, the last link gets `QUIET_CLICKS` of those, and no others.
    """
    dice, busy = random.Random(count), link_ids if evenly else link_ids[:-1]
    evenly = evenly or [link_ids[-1]] * QUIET_CLICKS
    chosen = {place * count // len(evenly): link_id for place, link_id in enumerate(evenly)}
    agents, referrers = ([text.encode() for text in texts] for texts in (USER_AGENTS, REFERRERS))
    agents += [b"facebookexternalhit/1.1"] * BOTS
    for start in range(0, count, BATCH):
        numbers = range(start, min(start + BATCH, count))
        size = len(numbers)
        yield Batch(
            id=uuid.uuid4(),
            times=[began + number * span / count for number in numbers],
            link_ids=[
                chosen[number] if number in chosen else busy[int(len(busy) ** dice.random()) - 1]
                for number in numbers
            ],
            addresses=[dice.randbytes(4) for _ in numbers],
            user_agents=DictColumn(agents, dice.choices(range(len(agents)), k=size)),
            referrers=DictColumn(referrers, dice.choices(range(len(referrers)), k=size)),
            countries=DictColumn(_COUNTRIES, dice.choices(range(len(_COUNTRIES)), k=size)),
            arms=[0] * size,
        )


def flood(count, link_id):
    """Yield batches in which no two clicks share a user agent or a referrer."""
    filler = "".join(random.choices(string.ascii_letters + " /;", k=500))
    for _ in range(0, count, BATCH // 10):
        fields = []
        for name in (uuid.uuid4().hex for _ in range(BATCH // 10)):
            agent, referrer = f"Mozilla/5.0 {name} {filler}", f"https://{name}.example.org/"
            fields += (START, link_id, bytes(4), agent.encode(), referrer.encode(), b"", 0)
        yield Batch.of(fields)
