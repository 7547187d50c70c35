"""Near duplicates: how many are found, how fast the index is, and what they add to preparing."""

import argparse
import contextlib
import functools
import io
import itertools
import operator
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from PIL import Image

import kerasrec
from benchmarks import copies, data, preparing
from benchmarks.data import Places
from kerasrec.features import image, image_checks, image_likeness, text
from kerasrec.features.likeness import Likeness

# Making the copies is the slow part.
_MOST_PHOTOS, _MOST_STAND_INS = 400, 100


class Score(NamedTuple):
    """Counted in pairs of examples. `missed` counts the copies of each kind that were not found."""

    reported: int
    right: int
    made: Counter[str]
    missed: Counter[str]

    @property
    def precision(self) -> float:
        return self.right / self.reported if self.reported else 1.0

    @property
    def recall(self) -> float:
        return 1 - self.missed.total() / self.made.total() if self.made else 1.0


def groups_among(values: Sequence[Any], feature: Any) -> list[list[int]]:
    class Values(kerasrec.Builder):
        inputs = {"value": feature}

        def generate(self, split: str) -> Iterator[dict[str, Any]]:
            return ({"id": number, "value": value} for number, value in enumerate(values))

    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        return [[*map(int, group.ids)] for group in Values(data_dir=folder).duplicates()]


def score(originals: Sequence[Any], made: Sequence[tuple[int, str, Any]], feature: Any) -> Score:
    """Each of `made` is the number of its original, its kind and the copy."""
    values = [*originals, *(copy for _, _, copy in made)]
    source = [*range(len(originals)), *(number for number, _, _ in made)]
    order = np.random.default_rng(0).permutation(len(values))
    groups = [order[group].tolist() for group in groups_among([values[n] for n in order], feature)]
    pairs = {pair for group in groups for pair in itertools.combinations(sorted(group), 2)}
    kinds = [(kind, (own, at) in pairs) for at, (own, kind, _) in enumerate(made, len(originals))]
    return Score(
        len(pairs),
        sum(source[one] == source[other] for one, other in pairs),
        Counter(kind for kind, _ in kinds),
        Counter(kind for kind, is_found in kinds if not is_found),
    )


def score_images(files: Sequence[bytes], others: Sequence[bytes] = (), each: int = 2) -> Score:
    """Makes `each` copies of every file, and hides them among the files and the others."""
    rng, kinds, made = np.random.default_rng(0), itertools.cycle(copies.IMAGE_CHANGES.items()), []
    for number, file in enumerate(files):
        picture = Image.open(io.BytesIO(file)).convert("RGB")
        made += [(number, n, change(picture, rng)) for n, change in itertools.islice(kinds, each)]
    return score([*files, *others], made, kerasrec.features.Image())


def score_texts(texts: Sequence[str], count: int) -> Score:
    """Makes up to `count` copies of each kind. Texts that have duplicates already are left out."""
    feature, rng = kerasrec.features.Text(), np.random.default_rng(0)
    repeated = {number for group in groups_among(texts, feature) for number in group}
    texts = [text for number, text in enumerate(texts) if number not in repeated]
    made = []
    for kind, change in copies.TEXT_CHANGES.items():
        fit = [n for n, text in enumerate(texts) if kind != "words" or copies.is_long(text)]
        chosen = rng.permutation(fit)[:count].tolist()
        made += [(number, kind, change(texts[number], rng, texts)) for number in chosen]
    return score(texts, made, feature)


def accuracy(places: Places, photos: Sequence[Path], tables: Sequence[Path]) -> Iterator[str]:
    yield "| Originals | Count | Copies | Recall | Precision | Missed |\n|---|--:|--:|--:|--:|---|"

    def line(title: str, count: int, found: Score) -> str:
        missed = ", ".join(f"{n} {kind}" for kind, n in found.missed.most_common())
        figures = f"{count:,} | {found.made.total():,} | {found.recall:.1%} | {found.precision:.1%}"
        return f"| {title} | {figures} | {missed} |"

    scores, count = [], 0
    for folder in photos or [data.photo_folder(places)]:
        paths = [*sorted(folder.rglob("*.jpg"))] or sorted(folder.rglob("*.png"))
        paths = paths[: _MOST_PHOTOS if photos else _MOST_STAND_INS]
        files = list(dict.fromkeys(path.read_bytes() for path in paths))
        scores.append(score_images(files))
        count += len(files)
        yield line(folder.name, len(files), scores[-1])
    if len(scores) > 1:
        totals = (functools.reduce(operator.add, each) for each in zip(*scores, strict=True))
        yield line("All the images", count, Score(*totals))
    for table in tables:
        with warnings.catch_warnings(action="ignore"):
            texts = [each["text"] for each in kerasrec.builder(table).examples()]
        yield line(table.name, len(texts), score_texts(texts, 500))


def look_alikes(places: Places) -> Iterator[str]:
    yield "| Look-alikes | Count | Pairs reported |\n|---|--:|--:|"
    rng = np.random.default_rng(0)
    sets = {n: [*{make(rng) for _ in range(100)}] for n, make in copies.LOOK_ALIKES.items()}
    if places.fashion.is_dir():
        sets["Fashion-MNIST"] = list(data.fashion_mnist(places)[0])
    for title, values in sets.items():
        found = score(values, [], kerasrec.features.Image())
        yield f"| {title} | {len(values):,} | {found.reported} |"


def sketches_with_copies(count: int, crowded: float) -> np.ndarray:
    """The last hundredth are noisy copies of the first. A `crowded` share are all nearly one."""
    rng, sketches = np.random.default_rng(0), np.zeros(count, image_likeness.SKETCH)
    sketches["digest"], sketches["size"], spectra = np.arange(count), 500, sketches["spectrum"]
    common, made = rng.normal(0, 35, 64), count // 100
    for part in np.array_split(spectra, 100):
        values = rng.laplace(0, 25, part.shape)
        is_crowded = rng.random((len(part), 1)) < crowded
        part[:] = np.where(is_crowded, common + values / 16, values).clip(-127, 127)
    spectra[:made] = rng.laplace(0, 25, (made, 64)).clip(-127, 127)
    # Cosines of about 0.998, which 1 real copy in 50 is under.
    spectra[-made:] = np.rint(spectra[:made] + rng.normal(0, 2, (made, 64))).clip(-127, 127)
    return sketches


def index_times() -> Iterator[str]:
    yield "| Hashes | Alike | Seconds | Copies proposed |\n|--:|--:|--:|--:|"
    for count, crowded in itertools.product((100_000, 1_000_000), (0, 0.5)):
        sketches, made = sketches_with_copies(count, crowded), count // 100
        start = time.perf_counter()
        pairs = np.vstack(image_likeness.proposals(sketches, np.arange(count)))
        seconds = time.perf_counter() - start
        found = np.sum(pairs[:, 1] - pairs[:, 0] == count - made) / made
        yield f"| {count:,} | {crowded:.0%} | {seconds:.2f} | {found:.1%} |"


@contextlib.contextmanager
def identical_only() -> Iterator[None]:
    """Turns off the sketches and the search."""
    with (
        mock.patch.object(image.FittedImage, "likenesses", (Likeness(),)),
        mock.patch.object(text.FittedText, "likenesses", (Likeness(),)),
        mock.patch.object(image, "sketches_of", lambda previews, *_: np.zeros(len(previews))),
        mock.patch.object(image_checks, "_preview", lambda *given: given),
    ):
        yield


def added_times(places: Places, rounds: int) -> Iterator[str]:
    yield "| Preparing | Identical only, s | With near duplicates, s | Added |\n|---|--:|--:|--:|"
    works: dict[str, Callable[[Places, Path], Any]] = {
        "Photos": preparing.our_photos,
        "1,000,000 text rows": preparing.our_texts,
    }

    def seconds(work: Callable[[Places, Path], Any], setting: Any) -> float:
        with setting(), warnings.catch_warnings(action="ignore"):
            start = time.perf_counter()
            list(preparing.afresh(work, places)())
            return time.perf_counter() - start

    for title, work in works.items():
        settings = (identical_only, contextlib.nullcontext)
        # The first run makes the input files.
        seconds(work, contextlib.nullcontext)
        times = np.array([[seconds(work, each) for each in settings] for _ in range(rounds)])
        without, within = np.median(times, axis=0)
        added = np.median(times[:, 1] / times[:, 0]) - 1
        yield f"| {title} | {without:.2f} | {within:.2f} | {added:.0%} |"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.duplicates", description=__doc__)
    parser.add_argument("parts", nargs="*", help="accuracy, look-alikes, index or preparing")
    parser.add_argument("--images", type=Path, nargs="+", default=[], help="folders to copy from")
    parser.add_argument("--texts", type=Path, nargs="+", default=[], help="text datasets, likewise")
    parser.add_argument("--fashion", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument(
        "--work", type=Path, default=Path(tempfile.gettempdir(), "kerasrec-benchmarks")
    )
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    places = Places(given.work, None, None, given.fashion)
    places.work.mkdir(parents=True, exist_ok=True)
    parts = {
        "accuracy": accuracy(places, given.images, given.texts),
        "look-alikes": look_alikes(places),
        "index": index_times(),
        "preparing": added_times(places, given.rounds),
    }
    if not set(given.parts) <= parts.keys():
        parser.error(f"the parts are {', '.join(parts)}")
    for name in given.parts or parts:
        for line in itertools.chain(parts[name], [""]):
            print(line, flush=True)


if __name__ == "__main__":
    main()
