"""Runs each job in a thread of its own, again and again."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hopline.errors import UnavailableError
from hopline.logs import Outage

log = logging.getLogger(__name__)

RETRY_AFTER_OUTAGE = 1.0
RETRY_AFTER_BUG = 10.0

# Returns the seconds until it should run again.
Job = Callable[[], float]


@contextmanager
def repeating(*jobs: Job, patience: float | None = None) -> Iterator[None]:
    """Leaving the block waits for the jobs that are in the middle of a run.

    With `patience` it waits that many seconds for each, and then leaves it behind.
    """
    stop = threading.Event()
    threads = [
        threading.Thread(target=_repeat, args=(job, stop), name=job.__name__, daemon=True)
        for job in jobs
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join(patience)


def run_once(job: Job, outage: Outage | None = None) -> float:
    outage = outage or Outage(log, job.__name__)
    try:
        pause = job()
    except UnavailableError as error:
        outage.failed(error)
        return RETRY_AFTER_OUTAGE
    except Exception:
        log.exception("job failed", extra={"work": job.__name__})
        return RETRY_AFTER_BUG
    outage.succeeded()
    return pause


def _repeat(job: Job, stop: threading.Event) -> None:
    outage = Outage(log, job.__name__)
    while not stop.wait(run_once(job, outage)):
        pass
