"""Preparing from files, against a TFDS builder. An "epoch" here is one whole preparation."""

import csv
import io
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg

from benchmarks import data
from benchmarks.data import Places
from benchmarks.harness import Comparison, Contender, Epoch, Row

TEXT_ROWS = 1_000_000


def _tfds_builder(name: str, features: dict[str, Any], examples: Any, folder: Path) -> Any:
    import tensorflow_datasets as tfds

    class Peer(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self) -> Any:
            # Its shuffle is work that kerasrec does not do when preparing.
            return tfds.core.DatasetInfo(
                builder=self,
                features=tfds.features.FeaturesDict(features),
                supervised_keys=tuple(features),
                disable_shuffling=True,
            )

        def _split_generators(self, manager: Any) -> Any:
            return {"train": self._generate_examples()}

        def _generate_examples(self) -> Any:
            yield from enumerate(examples)

    Peer.name = name
    tfds.disable_progress_bar()
    builder = Peer(data_dir=str(folder))
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    return builder


def _checked(path: Path) -> io.BytesIO:
    """Reads every bit of a JPEG in the cheapest way, as kerasrec does."""
    jpeg = path.read_bytes()
    simplejpeg.decode_jpeg(jpeg, "GRAY", min_height=1, min_width=1, strict=True)
    return io.BytesIO(jpeg)


def tfds_photos(places: Places, folder: Path, check: bool = False) -> Any:
    import tensorflow_datasets as tfds

    features = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(num_classes=10)}
    examples = (
        {"image": _checked(path) if check else path, "label": label}
        for path, label in data.labelled_photos(places)
    )
    return _tfds_builder("photos", features, examples, folder)


def tfds_texts(places: Places, folder: Path) -> Any:
    import tensorflow_datasets as tfds

    labels = tfds.features.ClassLabel(names=[f"topic{number}" for number in range(10)])
    with data.text_table(places, TEXT_ROWS).open(newline="") as file:
        features = {"text": tfds.features.Text(), "label": labels}
        return _tfds_builder("texts", features, csv.DictReader(file), folder)


def our_photos(places: Places, folder: Path) -> Any:
    import kerasrec

    return kerasrec.builder(data.photo_folder(places), data_dir=folder)


def our_texts(places: Places, folder: Path) -> Any:
    import kerasrec

    return kerasrec.builder(data.text_table(places, TEXT_ROWS), data_dir=folder)


def afresh(prepare: Callable[[Places, Path], Any], places: Places) -> Epoch:
    def epoch() -> Iterator[Any]:
        with tempfile.TemporaryDirectory(dir=places.work) as folder:
            count = prepare(places, Path(folder)).info.splits["train"].num_examples
        yield np.empty((count, 0)), 0

    return epoch


def photos_row(places: Places) -> Row:
    unread, checking = "TFDS, copying the files unread", "TFDS, decoding each to check it"
    contenders: dict[str, Contender] = {
        "kerasrec": partial(afresh, our_photos),
        unread: partial(afresh, tfds_photos),
        checking: partial(afresh, partial(tfds_photos, check=True)),
    }
    comparisons = [
        Comparison("Preparing photos", "kerasrec", [unread], is_headline=True),
        Comparison("Preparing photos, against the same check", "kerasrec", [checking]),
    ]
    return Row("Preparing the photos", len(data.labelled_photos(places)), contenders, comparisons)


def texts_row(places: Places) -> Row:
    data.text_table(places, TEXT_ROWS)
    contenders: dict[str, Contender] = {
        "kerasrec": partial(afresh, our_texts),
        "TFDS": partial(afresh, tfds_texts),
    }
    title = "Preparing 1,000,000 text rows"
    comparisons = [Comparison(title, "kerasrec", ["TFDS"])]
    return Row(title, TEXT_ROWS, contenders, comparisons, most_rounds=2)
