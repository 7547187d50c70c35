"""Runs the benchmarks and prints their tables as Markdown."""

import argparse
import dataclasses
import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import (
    data,
    detection,
    fitting,
    harness,
    instance_masks,
    object_store,
    photos,
    predicting,
    preparing,
    quick,
    readers_row,
    scale,
    segmentation,
    small_records,
    targets,
)
from benchmarks.harness import Row


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", help="the rows to run, all by default; or `quick`")
    parser.add_argument(
        "--photos", type=Path, help="a folder of JPEGs to use in place of the stand-ins"
    )
    parser.add_argument("--voc", type=Path, help="a Pascal VOC dataset, such as BCCD, likewise")
    parser.add_argument("--fashion", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument(
        "--work", type=Path, default=Path(tempfile.gettempdir(), "kerasrec-benchmarks")
    )
    parser.add_argument("--rounds", type=int, help=f"5 by default, and {quick.ROUNDS} for `quick`")
    parser.add_argument("--only", nargs="+", help="only contenders whose names hold one of these")
    given = parser.parse_args()
    places = data.Places(given.work, given.photos, given.voc, given.fashion)
    places.work.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

    rows: dict[str, Callable[[], Row]] = {
        "text": partial(
            small_records.row, "Texts of 64 ids, batch 256", data.token_ids, data.TEXT_COUNT
        ),
        "fashion": partial(
            small_records.row, "Fashion-MNIST, batch 256", data.fashion_mnist, 60_000
        ),
        "photos": partial(photos.row, places),
        "detection": partial(detection.row, places),
        "instance-masks": partial(instance_masks.row, places),
        "segmentation": partial(segmentation.row, places),
        "targets-text": targets.texts_row,
        "targets-photos": partial(targets.photos_row, places),
        "prepare-photos": partial(preparing.photos_row, places),
        "prepare-text": partial(preparing.texts_row, places),
        "fit": partial(fitting.row, places),
        "predict": partial(predicting.row, places),
        "readers": readers_row.row,
    }
    if given.rows == ["quick"]:
        headlines = (rows[name]() for name in ("text", "photos", "detection", "prepare-photos"))
        sys.exit(0 if quick.run(headlines, places, given.rounds or quick.ROUNDS) else 1)
    for name in given.rows or [*rows, "object-store", "scale"]:
        if name not in (*rows, "object-store", "scale"):
            parser.error(f"the rows are {', '.join(rows)}, object-store and scale, or `quick`")
        if name == "fashion" and not places.fashion.is_dir():
            print("Skipped fashion: it needs --fashion.\n")
        elif name == "object-store":
            print(object_store.report(places, given.rounds or 3), flush=True)
        elif name == "scale":
            print(scale.report(places), flush=True)
        else:
            row = rows[name]()
            if given.only:
                chosen = {
                    n: c for n, c in row.contenders.items() if any(p in n for p in given.only)
                }
                row = dataclasses.replace(row, contenders=chosen, comparisons=[])
            report = fitting.report if name == "fit" else harness.report
            print(report(row, harness.measure(row, places, given.rounds or 5)), flush=True)


if __name__ == "__main__":
    main()
