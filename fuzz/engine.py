"""Runs one target under Atheris. This is the only module that needs Atheris installed."""

import random
import sys
from functools import partial
from pathlib import Path

import atheris

from fuzz.inputs import reworded, unstretched
from fuzz.targets import checking, load

MAX_INPUT_BYTES = 4096
MAX_SECONDS_AN_INPUT = 10
MAX_MEGABYTES = 1024


def main(name, scratch, keep, seconds, replay=None):
    with atheris.instrument_imports(include=["hopline"]):
        target = load(name)
    flags = [
        f"-max_total_time={seconds}",
        f"-max_len={MAX_INPUT_BYTES}",
        f"-timeout={MAX_SECONDS_AN_INPUT}",
        f"-rss_limit_mb={MAX_MEGABYTES}",
        f"-artifact_prefix={Path(keep) / name}-",
        "-entropic_scale_per_exec_time=1",
        "-verbosity=0",
        "-print_final_stats=1",
    ]
    Path(keep).mkdir(parents=True, exist_ok=True)  # libFuzzer needs it for a replay too
    inputs = replay or write_seeds(target, Path(keep) / name)
    mutator = partial(mutated, target.WORDS)
    print(f"Fuzzing {name}", flush=True)
    with checking(target, Path(scratch)) as check:
        atheris.Setup([sys.argv[0], *flags, str(inputs)], check, custom_mutator=mutator)
        atheris.Fuzz()


def write_seeds(target, corpus):
    """Write the target's seeds into the corpus folder, and return that folder."""
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.SEEDS):
        (corpus / f"seed-{number}").write_bytes(seed)
    return corpus


def mutated(words, data, max_size, seed):
    """Return a mutation of the input.

    Atheris cannot see into a regular expression or llhttp, so half of the mutations work on whole
    tokens, with the target's words.
    """
    chance = random.Random(seed)
    if chance.random() < 0.95:  # stretch rarely, or long inputs would take all of the time
        data = unstretched(data)
    if chance.random() < 0.5:
        return atheris.Mutate(data, max_size)
    return reworded(data, words, chance)[:max_size]


main(*sys.argv[1:])
