import asyncio
import time

# Far longer than anything should take, because a busy machine must not fail a test.
PATIENCE = 60


def eventually(condition):
    """Returns the condition's first true result."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


async def soon(condition):
    async with asyncio.timeout(PATIENCE):
        while not condition():  # noqa: ASYNC110 - the condition is any state, with no event to it
            await asyncio.sleep(0.002)


class FakeClock:
    def __init__(self, now=1_800_000_000.0):
        self.now = now

    def __call__(self):
        return self.now
