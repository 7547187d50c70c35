"""A store in an S3 bucket: the bytes that an epoch fetches, its rate, and a failing server."""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from benchmarks import data, harness, photos, s3_server
from benchmarks.data import Places
from benchmarks.harness import Comparison, Epoch, Row
from benchmarks.s3_server import FAULTS, Proxy

DELAY = 0.03
# With these many copies of the photos, their store is several of a stream's windows.
COPIES = 5
TEXTS, SMALL_FILES = 300_000, 1500
_ONE_IN_TEN = [each for fault in FAULTS for each in (*[""] * 9, fault)]


def report(places: Places, rounds: int = 3) -> str:
    if not shutil.which("rclone"):
        return "Skipped object-store: it needs rclone on PATH.\n"
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    bucket = places.work / "s3" / "bucket"
    bucket.mkdir(parents=True, exist_ok=True)
    stores = {"Photos": _photo_store(places, bucket), "Texts": _text_store(places, bucket)}
    with s3_server.serving(bucket.parent, etags=False, listings_last="1s") as proxy:
        # A request that had lost its options must not leave this machine.
        os.environ["AWS_ENDPOINT_URL"] = proxy.storage_options["endpoint_url"]
        # First, so that a fault which is not survived wastes no timed rounds.
        faults = _faults(proxy, bucket)
        traffic = _traffic(proxy, stores)
        return "\n".join([traffic, _rate(proxy, stores["Photos"], places, rounds), faults])


def _photo_store(places: Places, bucket: Path) -> Path:
    import kerasrec

    folder = data.photo_folder(places)
    copies = folder.with_name(f"{folder.name}-x{COPIES}")
    if not copies.exists():
        with data.making(copies) as partial_copies:
            for path, label in data.labelled_photos(places):
                (partial_copies / str(label)).mkdir(parents=True, exist_ok=True)
                for number in range(COPIES):
                    os.link(path, partial_copies / f"{label}/{number}-{path.name}")
    return Path(kerasrec.builder(copies, data_dir=bucket, on_error="skip").info.path)


def _text_store(places: Places, bucket: Path) -> Path:
    import kerasrec

    table = data.text_table(places, TEXTS)
    return Path(kerasrec.builder(table, data_dir=bucket, on_error="skip").info.path)


def _url(proxy: Proxy, store: Path) -> str:
    return f"s3://{store.relative_to(proxy.folder).as_posix()}"


def _traffic(proxy: Proxy, stores: dict[str, Path]) -> str:
    import kerasrec

    proxy.reset()
    lines = [
        "### Bytes fetched in an epoch\n",
        "| Store | Read by | MiB | Requests | Fetched / stored |",
        "|---|---|--:|--:|--:|",
    ]
    ways = {"stream": {}, "index": {"streaming": False, "cache": False}}
    for title, store in stores.items():
        size = sum(path.stat().st_size for path in store.glob("*.tfrecord*"))
        for way, options in ways.items():
            builder = kerasrec.builder(_url(proxy, store), storage_options=proxy.storage_options)
            small = {"image_size": 32} if title == "Photos" else {"batch_size": 1024}
            dataset = builder.as_dataset(seed=0, **small, **options)
            proxy.reset()
            count = sum(len(labels) for _, labels in dataset)
            assert count == builder.info.splits["train"].num_examples
            requests, ratio = proxy.counts["GET"], proxy.counts["bytes"] / size
            lines.append(f"| {title} | {way} | {size >> 20:,} | {requests:,} | {ratio:.2f} |")
    return "\n".join(lines) + "\n"


def _augmented(store: str, options: dict[str, Any], cores: list[int], _: Places) -> Epoch:
    os.sched_setaffinity(0, cores)
    import kerasrec
    from kerasrec.augment import RandomFlip, RandomResizedCrop

    steps = [RandomResizedCrop(photos.SIDE, scale=photos.AREAS, ratio=photos.RATIOS), RandomFlip()]
    dataset = kerasrec.load(store, augment=steps, batch_size=photos.BATCH, cache=False, **options)
    return lambda: dataset


def _rate(proxy: Proxy, store: Path, places: Places, rounds: int) -> str:
    options = {"storage_options": proxy.storage_options}
    # A real server is another machine, so this one and its proxy get a core to themselves.
    *ours, last = sorted(os.sched_getaffinity(0))
    ours = ours or [last]
    contenders = {
        "local, uncached": partial(_augmented, str(store), {}, ours),
        "S3, streamed": partial(_augmented, _url(proxy, store), options, ours),
    }
    row = Row(
        f"Photos from S3, with {DELAY * 1000:.0f} ms added to each request, on {len(ours)} core(s)",
        COPIES * len(data.labelled_photos(places)),
        contenders,
        [Comparison("Streamed", "S3, streamed", ["local, uncached"])],
    )
    proxy.reset(DELAY)
    with _held_to({last}):
        return harness.report(row, harness.measure(row, places, rounds))


@contextlib.contextmanager
def _held_to(cores: set[int]) -> Iterator[None]:
    """Moves every thread of this process, and of the server that it has started."""

    def move(to: set[int]) -> None:
        for process in (psutil.Process(), *psutil.Process().children()):
            with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
                for thread in process.threads():
                    os.sched_setaffinity(thread.id, to)

    before = os.sched_getaffinity(0)
    move(cores)
    try:
        yield
    finally:
        move(before)


@contextlib.contextmanager
def _small_files(bucket: Path) -> Iterator[Path]:
    """More files than one page of a listing holds. Each text is its own number."""
    with tempfile.TemporaryDirectory(dir=bucket) as folder:
        for number in range(SMALL_FILES):
            path = Path(folder, "texts", f"class{number % 50}", f"{number}.txt")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"number {number}")
        yield Path(folder)


def _faults(proxy: Proxy, bucket: Path) -> str:
    import kerasrec

    with _small_files(bucket) as folder:
        url = _url(proxy, folder)
        proxy.reset(DELAY, _ONE_IN_TEN)
        began = time.perf_counter()
        dataset = kerasrec.load(
            f"{url}/texts",
            data_dir=f"{url}/stores",
            storage_options=proxy.storage_options,
            tokenizer=None,
            shuffle_buffer_size=512,
        )
        seen = [int(text.split()[1]) for texts, _ in dataset.as_numpy_iterator() for text in texts]
        seconds, counts = time.perf_counter() - began, proxy.counts
        lost, repeated = SMALL_FILES - len(set(seen)), len(seen) - len(set(seen))
        proxy.reset(faults=["503"])
        began, ending = time.perf_counter(), "no error"
        try:
            next(iter(dataset))
        except Exception as error:
            told = [line for line in str(error).splitlines() if "Unreachable: " in line]
            ending = (told or [str(error)])[-1].partition("Unreachable: ")[2]
    requests = counts["GET"] + counts["HEAD"] + counts["PUT"]
    return (
        "### A server that fails one request in ten\n\n"
        f"- {SMALL_FILES:,} files were listed, stored in the bucket and streamed in {seconds:.0f} s"
        f": **{lost} lost, {repeated} repeated**.\n"
        f"- Of {requests:,} requests, {counts['503']} got a 503, {counts['drop']} were dropped and "
        f"{counts['cut']} were cut short. {counts['pages']} were for further pages of a listing.\n"
        f"- With every request failing, the epoch ended after {time.perf_counter() - began:.0f} s: "
        f"{ending}\n"
    )
