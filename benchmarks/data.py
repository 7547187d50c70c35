"""The inputs of the benchmarks, made once in the work folder."""

import contextlib
import dataclasses
import gzip
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import pictures

TEXT_COUNT, TEXT_LENGTH, PHOTO_COUNT = 200_000, 64, 1000


@dataclasses.dataclass(frozen=True)
class Places:
    """Scratch space, any photos and VOC folder that the user gave, and Fashion-MNIST."""

    work: Path
    photos: Path | None
    voc: Path | None
    fashion: Path


@contextlib.contextmanager
def making(path: Path) -> Iterator[Path]:
    """Gives a name to write to that becomes `path` only when all is written."""
    partial = path.with_name(f"partial-{path.name}")
    shutil.rmtree(partial, ignore_errors=True)
    yield partial
    partial.rename(path)


def token_ids(places: Places) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    ids = rng.zipf(1.2, (TEXT_COUNT, TEXT_LENGTH)) % 19_998 + 2
    return ids.astype(np.int32), rng.integers(0, 10, TEXT_COUNT, np.int32)


def fashion_mnist(places: Places) -> tuple[np.ndarray, np.ndarray]:
    def values(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((places.fashion / name).read_bytes()), np.uint8)[
            header:
        ]

    images = values("train-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28, 1)
    return images, values("train-labels-idx1-ubyte.gz", 8).astype(np.int32)


def photo_folder(places: Places) -> Path:
    """Ten class folders of JPEGs: the stand-ins, or up to as many of the user's, as they are."""
    given = places.photos.rglob("*") if places.photos else ()
    sources = sorted(path for path in given if path.suffix.lower() in (".jpg", ".jpeg"))
    if places.photos and not sources:
        raise SystemExit(f"There is no JPEG in {places.photos}.")
    recipe = str(sources) if sources else Path(pictures.__file__).read_text()
    folder = places.work / f"photos-{zlib.crc32(recipe.encode()):08x}"
    if not folder.exists():
        with making(folder) as partial:
            for label in range(10):
                (partial / f"class{label}").mkdir(parents=True)
            chosen = np.random.default_rng(0).permutation(len(sources))[:PHOTO_COUNT]
            for number, position in enumerate(chosen):
                shutil.copyfile(sources[position], partial / f"class{number % 10}/{number}.jpg")
            if not sources:
                pictures.write_photos(partial, PHOTO_COUNT)
    return folder


def labelled_photos(places: Places) -> list[tuple[Path, int]]:
    paths = sorted(photo_folder(places).glob("*/*.jpg"), key=lambda path: int(path.stem))
    return [(path, int(path.parent.name[-1])) for path in paths]


def voc_folder(places: Places) -> Path:
    folder = places.voc or places.work / "voc"
    if not places.voc and not folder.exists():
        with making(folder) as partial:
            partial.mkdir()
            pictures.write_voc(partial)
    return folder


def text_table(places: Places, count: int) -> Path:
    """A CSV of texts of 8 to 24 words, drawn from 50,000 as in natural language."""
    path = places.work / f"texts-{count}.csv"
    if not path.exists():
        rng = np.random.default_rng(0)
        letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
        words = np.array(
            ["".join(rng.choice(letters, rng.integers(2, 10))) for _ in range(50_000)], object
        )
        with making(path) as partial, partial.open("w") as file:
            file.write("text,label\n")
            for _ in range(count // 50_000):
                rows = words[rng.zipf(1.2, (50_000, 24)) % len(words)].tolist()
                for row, length in zip(rows, rng.integers(8, 25, 50_000).tolist(), strict=True):
                    file.write(f"{' '.join(row[:length]).capitalize()}.,topic{length % 10}\n")
    return path
