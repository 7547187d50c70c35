"""MNIST's own file format."""

import contextlib
import functools
import gzip
import math
import os
import re
import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from kerasrec.core import files, signatures, slashed
from kerasrec.core.errors import DataError, OptionError, listed
from kerasrec.core.paths import Listing
from kerasrec.core.source_options import ImageOptions
from kerasrec.core.splits import TRAIN, split_of
from kerasrec.datasets.file_source import FileSource
from kerasrec.datasets.record_values import task_of_label
from kerasrec.features.image_checks import MOST_PIXELS

_DTYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_USUAL_NAME = re.compile(r"idx|ubyte|(images|labels)(\.gz)?$", re.IGNORECASE)
_NOT_OF_THE_SET = re.compile(r"images?|labels?|idx[0-9]?|ubyte|int\b|gz\b|[^a-z0-9]")
_OF_OTHERS = (".jpg", ".jpeg", ".png", ".txt", ".xml", ".json")
_MOST_OPENED = 200
_BLOCK_BYTES = 4 << 20
_AGAIN = "Download or copy the file again."


class _File(NamedTuple):
    path: str
    dtype: np.dtype
    shape: tuple[int, ...]

    @property
    def holds_labels(self) -> bool:
        return len(self.shape) == 1 or "label" in os.path.basename(self.path).lower()

    @property
    def set_name(self) -> tuple[str, str]:
        """What a file of images shares with its labels, and with its own unpacked copy."""
        folder, name = os.path.split(self.path)
        # Some archivers unpack a file into a folder of its own name.
        is_wrapped = _USUAL_NAME.search(os.path.basename(folder)) and (
            _stem(os.path.basename(folder)) == _stem(name)
        )
        return os.path.dirname(folder) if is_wrapped else folder, _stem(name)


class _Pair(NamedTuple):
    images: _File
    labels: _File | None
    name: str


class Idx(FileSource[_Pair], ImageOptions):
    """MNIST-style IDX files of images and of labels, plain or gzipped."""

    name = "idx"
    version = 2
    tasks = ("image_classification",)

    def find(self, listing: Listing) -> Mapping[str, Sequence[_Pair]]:
        own = _files_in(listing)
        if not own:
            raise DataError(
                f"{listing.path} is not an IDX file, nor a folder with any. Point at files such "
                "as train-images-idx3-ubyte.gz."
            )
        beside = [] if listing.is_folder else _files_beside(own[0])
        found: dict[str, list[_Pair]] = {}
        for set_name in dict.fromkeys(each.set_name for each in own):
            same = [each for each in (*beside, *own) if each.set_name == set_name]
            images = next((each for each in same if not each.holds_labels), None)
            labels = next((each for each in same if each.holds_labels), None)
            if images is None:
                raise DataError(
                    f"{same[0].path} holds labels, and no IDX file of images has a name to match. "
                    "Put it beside them, as train-images-idx3-ubyte is for train-labels-idx1-ubyte."
                )
            copies = (each.path for each in same if each not in (images, labels))
            self.pass_over("that are packed or unpacked copies", copies)
            name = slashed.relpath(images.path, listing.folder)
            is_alone = not listing.is_folder and self.listings() == [listing]
            split = None if is_alone else split_of(name.lower().replace("t10k", "test"))
            found.setdefault(split or TRAIN, []).append(_Pair(images, labels, name))
        for split, pairs in found.items():
            if len(pairs) > 1:
                raise OptionError(
                    f"{listing.path} has several sets for {split}: "
                    f"{listed(pair.name for pair in pairs)}. Choose with a glob, or with "
                    'path={"train": ..., "test": ...}.'
                )
        return found

    @functools.cached_property
    def parts(self) -> dict[str, list[_Pair]]:
        # A glob names both files of a pair.
        return {split: list(dict.fromkeys(pairs)) for split, pairs in super().parts.items()}

    def read(self, part: _Pair) -> Iterator[dict[str, Any]]:
        images, labels, name = part
        if labels is None:
            message = "no IDX file of labels has a name to match, so its images were not read."
            self.report(images.path, "unlabelled images", message, "kept")
            return
        if images.shape[0] != labels.shape[0]:
            raise DataError(
                f"{images.path} has {images.shape[0]:,} images, but {labels.path} has "
                f"{labels.shape[0]:,} labels. Use the two files of one set."
            )
        ids = _class_ids(labels)
        rows = (image for block in _blocks(images) for image in block)
        for number, (image, label) in enumerate(zip(rows, ids, strict=True)):
            where = f"{images.path}, record {number}"
            yield {"id": f"{name}:{number}", "image": image, "label": label, "_where": where}

    def watched_files(self) -> Iterable[str]:
        pairs = [pair for some in self.parts.values() for pair in some]
        return [file.path for pair in pairs for file in (pair.images, pair.labels) if file]

    def count_hint(self, split: str) -> int:
        return sum(pair.images.shape[0] for pair in self.parts[split])

    def how_read(self) -> list[str]:
        pairs = [(pair.name, pair.labels) for pair in self.all_parts]
        paired = (f"{name} in {os.path.basename(file.path)}" for name, file in pairs if file)
        return [f"It found the labels of {', and of '.join(paired)}.", *super().how_read()]

    @classmethod
    def holds_labels(cls, path: str) -> bool:
        return bool((file := _header(path)) and file.holds_labels)

    @classmethod
    def recognise(cls, listing: Listing) -> int:
        is_small = len(listing.names) <= _MOST_OPENED
        # In a bucket, each look inside a file is a request.
        names = (n for n in listing.names if not n.lower().endswith(_OF_OTHERS))
        return 3 if is_small and any(_header(listing.full(name)) for name in names) else 0


def _class_ids(labels: _File) -> list[Any]:
    rows = np.concatenate([np.empty((0, *labels.shape[1:]), np.uint8), *_blocks(labels)])
    table = rows.reshape(len(rows), math.prod(labels.shape[1:]))
    is_flags = table.shape[1] > 1 and np.isin(table, (0, 1)).all()
    if is_flags and (table.sum(axis=1) == 1).all():
        return table.argmax(axis=1).tolist()
    if table.size and (is_flags or np.squeeze(rows[0]).ndim > 1):
        raise DataError(
            f"{labels.path} has labels of shape {labels.shape[1:]}, so it seems to be "
            f"{task_of_label(rows[0])}. Give one class for each image."
        )
    # QMNIST's further columns describe the writer.
    return table[:, 0].tolist()


def _stem(name: str) -> str:
    return _NOT_OF_THE_SET.sub("", name.lower())


def _files_in(listing: Listing) -> list[_File]:
    found = []
    for name in listing.names:
        if file := _header(listing.full(name)):
            found.append(file)
        elif re.search(r"idx[0-9]-\w+(\.gz)?$", name):
            raise DataError(f"{listing.full(name)} does not begin as an IDX file does. {_AGAIN}")
    return found


def _files_beside(file: _File) -> list[_File]:
    folder, name = os.path.split(file.path)
    names = [each for each in files.children(folder) if _stem(each) == _stem(name)]
    return list(filter(None, (_header(slashed.join(folder, each)) for each in names)))


@contextlib.contextmanager
def _opened(path: str) -> Iterator[IO[bytes] | gzip.GzipFile]:
    with files.open_binary(path) as file:
        is_gzip = file.read(2) == signatures.GZIP
        file.seek(0)
        yield gzip.GzipFile(fileobj=file, mode="rb") if is_gzip else file


def _header(path: str) -> _File | None:
    with contextlib.suppress(OSError, EOFError, zlib.error, struct.error), _opened(path) as file:
        zero, code, rank = struct.unpack(">HBB", file.read(4))
        if zero == 0 and code in _DTYPES and 1 <= rank <= 4:
            shape = struct.unpack(f">{rank}I", file.read(4 * rank))
            return _File(path, np.dtype(_DTYPES[code]), shape)
    return None


def _blocks(source: _File) -> Iterator[np.ndarray]:
    path, dtype, (count, *shape) = source
    if not 0 < math.prod(shape) <= MOST_PIXELS:
        raise DataError(
            f"{path} declares items of shape {tuple(shape)}; the limit is from 1 to "
            f"{MOST_PIXELS:,} values. {_AGAIN}"
        )
    size = math.prod(shape) * dtype.itemsize
    step = max(_BLOCK_BYTES // size, 1)
    try:
        with _opened(path) as file:
            file.read(4 + 4 * len(source.shape))
            for start in range(0, count, step):
                wanted = min(step, count - start) * size
                if len(data := file.read(wanted)) < wanted:
                    raise EOFError(f"it ends at item {start + len(data) // size:,} of {count:,}")
                block = np.frombuffer(data, dtype).reshape(-1, *shape)
                yield block.astype(dtype.newbyteorder("="), copy=False)
            if file.read(1):
                raise EOFError(f"it goes on past the {count:,} items that it declares")
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path} is cut short or damaged: {error}. {_AGAIN}") from error
