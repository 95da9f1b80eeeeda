"""Reads the metrics of a data folder, which belong to no one process: its disk and its spool."""

import shutil
from collections.abc import Mapping
from contextlib import closing, suppress

from hopline.clicks.models.batches import Batch
from hopline.clicks.queue.spool import Spool
from hopline.core.clock import Clock
from hopline.core.errors import UnavailableError
from hopline.metrics import models as metrics_models
from hopline.metrics.models import Metric, Readings
from hopline.storage.data_folder import DataFolder


def read_data_folder(folder: DataFolder, spool_size: int, clock: Clock) -> Readings:
    """Read the disk and the spool. Either is left out while it cannot be read."""
    readings: dict[Metric, float | Mapping[str, float]] = {}
    with suppress(OSError):
        readings[metrics_models.DISK_FREE] = shutil.disk_usage(folder.path).free
    with suppress(UnavailableError):
        readings |= _read_spool(folder, spool_size, clock)
    return readings


def _read_spool(folder: DataFolder, spool_size: int, clock: Clock) -> Readings:
    """Read the spool's metrics. A role that has no use for a spool has no such file."""
    if not (path := folder.spool).exists():
        return {}
    with closing(Spool(path, spool_size)) as spool:
        return {
            metrics_models.SPOOL_BATCHES: len(spool.receipts()),
            metrics_models.SPOOL_BYTES: spool.used_bytes(),
            metrics_models.SPOOL_LIMIT: spool_size,
            metrics_models.SPOOL_WAIT: _longest_wait(spool, clock()),
        }


def _longest_wait(spool: Spool, now: float) -> float:
    """Return the age in seconds of the first click in the spool, or 0 if there is none."""
    try:
        firsts = [Batch.decode(oldest.payload).times[0] for oldest in spool.peek(max_bytes=1)]
    except (ValueError, UnavailableError):
        # The worker reports a batch that cannot be read, and the other readings still hold.
        return 0
    return max(now - min(firsts, default=now), 0)
