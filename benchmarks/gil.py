"""The share of a batch's time that holds the GIL, and the number of cores that this allows.

One thread makes batches without end in a child process, and Python's own loop takes them. This
process looks at the lock itself, in the child's memory, at random moments. So whatever holds it
is counted, in Python or in a library, and nothing is added to the work. The ceiling is one over
that share. It is an upper bound, since handing the lock over takes time too. It needs Linux and
two idle cores.
"""

import argparse
import ctypes
import hashlib
import itertools
import math
import multiprocessing
import os
import random
import statistics
import struct
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks import data, detection, photos

# Set-up returns an iterator without end, whose cache is full.
Work = Callable[[data.Places], Iterator[Any]]

_SECONDS_BETWEEN_LOOKS = 0.0004
_RUNTIME_BYTES = 160_000
_KNOWN_SHARE = 0.25
_BUSY_BELOW = 0.9


class Share(NamedTuple):
    held: float
    # Twice the standard error, from the scatter between ten stretches of the time.
    margin: float
    # The cores that the child used. Under one, it was kept waiting, and `held` is not sure.
    cores: float


def _lock_address() -> int:
    """CPython keeps the switch interval, the last holder and then whether the GIL is held."""
    start = ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, "_PyRuntime"))
    usual = sys.getswitchinterval()
    sys.setswitchinterval(0.987654)
    marker = struct.pack("L", round(sys.getswitchinterval() * 1e6))
    place = ctypes.string_at(start, _RUNTIME_BYTES).index(marker)
    sys.setswitchinterval(usual)
    return start + place + struct.calcsize("LP")


def _known_work(places: data.Places) -> Iterator[Any]:
    """Holds the GIL for a known share of its time, as a check on the method.

    Hashing a short block keeps the GIL, and hashing a long one lets it go.
    """
    short, long = bytes(2000), bytes(400_000)

    def holding(count: int) -> list[Any]:
        return [hashlib.sha256(short) for _ in range(count)]

    held = released = 0.0
    for _ in range(300):
        start = time.thread_time()
        holding(100)
        middle = time.thread_time()
        hashlib.sha256(long)
        held, released = held + middle - start, released + time.thread_time() - middle
    count = round(100 * released / held * _KNOWN_SHARE / (1 - _KNOWN_SHARE))
    return ((holding(count), hashlib.sha256(long)) for _ in itertools.count())


def _batches(builder: Any, steps: list[Any], **options: Any) -> Iterator[Any]:
    count = builder.info.splits["train"].num_examples
    batches = iter(builder.as_dataset(augment=steps, repeat=None, parallelism=1, **options))
    for _ in range(count // options["batch_size"] + 2 if options["cache"] else 2):
        next(batches)
    return batches


def _photos(cache: Any, places: data.Places) -> Iterator[Any]:
    import kerasrec
    from kerasrec.augment import RandomFlip, RandomResizedCrop

    builder = kerasrec.builder(data.photo_folder(places), data_dir=places.work)
    builder.prepare()
    steps = [RandomResizedCrop(photos.SIDE, photos.AREAS, photos.RATIOS), RandomFlip()]
    return _batches(builder, steps, batch_size=photos.BATCH, cache=cache)


def _detection(built_in: bool, places: data.Places) -> Iterator[Any]:
    options = {"image_size": detection.SIDE, "batch_size": detection.BATCH, "cache": "auto"}
    return _batches(detection.builder_of(places), detection.steps(built_in), **options)


WORKS: dict[str, Work] = {
    f"A check: a loop that holds it for {_KNOWN_SHARE:.0%}": _known_work,
    "Photos, `cache=False`": partial(_photos, False),
    "Photos, later epochs": partial(_photos, "auto"),
    "Detection, built-in steps": partial(_detection, True),
    "Detection, albumentations": partial(_detection, False),
}


def _serve(names: list[str], places: data.Places, wanted: Any, pipe: Connection) -> None:
    # The standard output is for the table alone.
    sys.stdout = sys.stderr
    address = _lock_address()
    for name in names:
        batches = WORKS[name](places)
        wanted.value = True
        pipe.send(address)
        while wanted.value:
            next(batches)
        del batches


def _watch(pid: int, address: int, seconds: float) -> Share:
    child, shares = psutil.Process(pid), []
    child.cpu_percent()
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for _ in range(10):
            looks, end = [], time.perf_counter() + seconds / 10
            while time.perf_counter() < end:
                time.sleep(random.expovariate(1 / _SECONDS_BETWEEN_LOOKS))
                looks.append(any(os.pread(memory.fileno(), 4, address)))
            shares.append(statistics.fmean(looks))
    margin = 2 * statistics.stdev(shares) / math.sqrt(len(shares))
    return Share(statistics.fmean(shares), margin, child.cpu_percent() / 100)


def measure(names: list[str], places: data.Places, seconds: float) -> Iterator[Share]:
    context = multiprocessing.get_context("spawn")
    wanted, (pipe, theirs) = context.RawValue(ctypes.c_bool), context.Pipe()
    child = context.Process(target=_serve, args=(names, places, wanted, theirs))
    child.start()
    theirs.close()
    try:
        for _ in names:
            share = _watch(child.pid or 0, pipe.recv(), seconds)
            wanted.value = False
            yield share
    finally:
        child.kill()
        child.join()


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gil", description=__doc__)
    parser.add_argument("only", nargs="*", help="only the rows whose names hold one of these")
    parser.add_argument("--photos", type=Path, help="a folder of JPEGs in place of the stand-ins")
    parser.add_argument("--voc", type=Path, help="a Pascal VOC dataset, such as BCCD, likewise")
    parser.add_argument(
        "--work", type=Path, default=Path(tempfile.gettempdir(), "kerasrec-benchmarks")
    )
    parser.add_argument("--seconds", type=float, default=5, help="how long each row is watched")
    given = parser.parse_args()
    places = data.Places(given.work, given.photos, given.voc, given.work)
    places.work.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    names = [name for name in WORKS if any(part in name for part in given.only or [""])]
    print("| Work | Holds the GIL | Ceiling in cores |\n|---|--:|--:|")
    for name, share in zip(names, measure(names, places, given.seconds), strict=True):
        ceiling = f"{1 / share.held:.0f}" if share.held else "none seen"
        doubt = " (unsure: the machine was busy)" if share.cores < _BUSY_BELOW else ""
        print(f"| {name} | {share.held:.1%} ± {share.margin:.1%}{doubt} | {ceiling} |", flush=True)


if __name__ == "__main__":
    main()
