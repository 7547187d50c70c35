"""Finds the images that were resized, stretched, saved again or mirrored.

A sketch holds the lowest frequencies of an image's brightness, which none of those changes move.
Many unrelated images share them too, so a match is confirmed on the pixels.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kerasrec.features import roboflow_copies
from kerasrec.features.image_checks import Preview, open_picture
from kerasrec.features.image_comparing import LARGEST_SIDE, TINY, Detail, is_copy
from kerasrec.features.image_storage import Link, Stored, Unscaled
from kerasrec.features.likeness import Inputs, Likeness, firsts, joined, sorted_by

_SIDE = 8
# `source` stands for the photo that Roboflow made the image from, or is 0.
SKETCH = np.dtype(
    [("digest", "<u8"), ("source", "<u8"), ("size", "<u2", 2), ("spectrum", "i1", _SIDE * _SIDE)]
)
_ROWS, _COLUMNS = np.divmod(np.arange(_SIDE * _SIDE), _SIDE)
# A photo's frequencies weaken as they rise, and this evens them out. The mean gets no weight.
_WEIGHTS = np.hypot(_ROWS, _COLUMNS).astype(np.float32)
# What the spectrum is multiplied by: as it is, mirrored left to right, and top to bottom.
_MIRRORS = np.array([0 * _ROWS + 1, (-1) ** _COLUMNS, (-1) ** _ROWS], np.float32)
_MIRRORED_AXES = (None, 1, 0)
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# The median strength of a frequency, in a photo's spectrum of length 1.
_USUAL_STRENGTH = 0.07

# The index sorts the hashes in this many orders, and compares each with so many that follow it.
_ORDERS, _NEIGHBOURS = 12, 3
_MOST_BITS_APART = 8
# The least cosine between the spectra of copies, and the same where one of them is tiny.
_LEAST_COSINE, _LEAST_TINY_COSINE = 0.98, 0.998
# What whole numbers alone take off a cosine.
_ROUNDING = 1e-4
# An image with this many close ones is in a crowd. Crowds are compared so many pairs at a time,
# until fewer than that share of those prove to be copies.
_CROWD, _CROWDED_AT_ONCE, _LEAST_YIELD = 4, 1024, 0.01
_BYTES_AT_ONCE = 64 << 20


class ImageLikeness(Likeness):
    table = "sketches-1"

    def sketch(self, content: Any, facts: Any, digests: np.ndarray) -> np.ndarray:
        return facts.sketches

    def sketch_stored(self, feature: Any, parsed: dict[str, np.ndarray]) -> np.ndarray:
        previews, digests, shapes = [], [], []
        for image in feature.stored(parsed):
            data = image.data.read() if isinstance(image.data, Link) else image.data
            picture = open_picture(bytes(data) if feature.is_encoded else image.pixels(None))
            previews.append(picture.preview())
            digests.append(picture.digest)
            shapes.append((*image.shape, 0)[:2])
        sources = [roboflow_copies.source_of(each.decode()) for each in parsed["id"]]
        return sketches_of(previews, np.array(shapes), digests, sources)

    def spooled(self, content: Any, positions: np.ndarray) -> Sequence[Stored]:
        images = [content[position] for position in positions.tolist()]
        return [each.stretched() if isinstance(each, Unscaled) else each for each in images]

    def stored(self, feature: Any, parsed: dict[str, np.ndarray]) -> Sequence[Stored]:
        return feature.stored(parsed)

    def groups(self, inputs: Inputs) -> np.ndarray:
        sketches = inputs.sketches
        first = firsts(sketches["digest"])
        plain, crowded = proposals(sketches, np.flatnonzero(first == np.arange(len(first))))

        def details(numbers: np.ndarray) -> Iterator[Detail]:
            return map(Detail.of, inputs.fetch(numbers))

        def alike(one: int, other: int, own: Detail, others: Detail) -> bool:
            cosines = _MIRRORS @ _unit(sketches["spectrum"][[one, other]]).prod(axis=0)
            # An arrow or a letter in a mirror is another one, if its label says so.
            if inputs.labels[one] != inputs.labels[other] and own.is_drawing:
                cosines = cosines[:1]
            axes = (_MIRRORED_AXES[n] for n in np.flatnonzero(cosines >= _LEAST_COSINE))
            return any(is_copy(own, others.mirrored(axis)) for axis in axes)

        # A thumbnail could pass for any of several look-alikes, so the largest speaks for a group.
        pixels = _pixel_counts(sketches)
        largest = min(int(pixels.max(initial=TINY)), LARGEST_SIDE**2)
        at_once = _BYTES_AT_ONCE // (2 * largest)
        first = joined(first, plain, details, alike, at_once, pixels)
        # The many copies of one photo are a crowd too, and must not queue behind look-alikes.
        has_copies = np.bincount(first)[first[crowded[:, 0]]] > 1
        for queue in (crowded[has_copies], crowded[~has_copies]):
            for start in range(0, len(queue), _CROWDED_AT_ONCE):
                pairs = queue[start : start + _CROWDED_AT_ONCE]
                first = joined(first, pairs, details, alike, at_once, pixels)
                if np.equal(*first[pairs.T]).mean() < _LEAST_YIELD:
                    break
        return roboflow_copies.join(first, inputs, details)


def sketches_of(
    previews: Sequence[Preview], sizes: np.ndarray, digests: Sequence[int], sources: Sequence[int]
) -> np.ndarray:
    """`sizes` are heights and widths."""
    sketches = np.zeros(len(previews), SKETCH)
    sketches["digest"], sketches["source"] = digests, sources
    sketches["size"] = np.minimum(sizes, 0xFFFF).reshape(-1, 2)
    by_form: dict[Any, list[int]] = {}
    for position, (pixels, overhang) in enumerate(previews):
        by_form.setdefault((pixels.shape, overhang), []).append(position)
    spectra = np.zeros((len(previews), _SIDE, _SIDE), np.float32)
    for (shape, overhang), positions in by_form.items():
        if len(shape) == 1:
            continue
        down, across = _cosines(shape[0], overhang[0]), _cosines(shape[1], overhang[1])
        for start in range(0, len(positions), 64):
            some = positions[start : start + 64]
            stack = np.array([previews[position][0] for position in some], np.float32)
            grey = stack @ _LUMA if shape[2:] == (3,) else stack.reshape(len(some), *shape[:2])
            # A plain image must come to exactly nothing.
            grey -= grey[:, :1, :1].copy()
            spectra[some] = down @ grey @ across.T
    weighted = np.nan_to_num(spectra.reshape(-1, _SIDE * _SIDE) * _WEIGHTS, posinf=0, neginf=0)
    largest = np.maximum(np.abs(weighted).max(axis=1, keepdims=True), 1e-30)
    sketches["spectrum"] = np.rint(weighted / largest * 127)
    return sketches


@functools.lru_cache(maxsize=4096)
def _cosines(count: int, overhang: float) -> np.ndarray:
    """Each frequency's mean over each pixel. That share of the last pixel is not of the image."""
    edges = np.minimum(np.arange(count + 1) / (count - overhang), 1)
    angles = np.pi * np.arange(1, _SIDE)[:, None]
    return np.diff(np.vstack([edges, np.sin(angles * edges) / angles])).astype(np.float32)


class Proposals(NamedTuple):
    """Pairs of images whose sketches are close.

    Attributes:
        crowded: Those of images that resemble many. The pairs that stand out most come first.
    """

    plain: np.ndarray
    crowded: np.ndarray


def proposals(sketches: np.ndarray, among: np.ndarray) -> Proposals:
    """Pairs each of these positions with its closest earlier ones, however many crowd it."""
    spectra = sketches["spectrum"]
    hashes = _hashes(spectra, among)
    among, hashes = among[hashes != 0], hashes[hashes != 0]
    limits = np.where(_pixel_counts(sketches) <= TINY, _LEAST_TINY_COSINE, _LEAST_COSINE)
    # For each image, the closest so far, and their cosines.
    closest: np.ndarray = np.full((len(sketches), _CROWD), -1, np.int32)
    cosines: np.ndarray = np.zeros(closest.shape, np.float32)
    for found in _close_hashes(hashes):
        earlier, later = among[found]
        is_new = (closest.take(later, axis=0) != earlier[:, None]).all(axis=1)
        earlier, later = earlier[is_new], later[is_new]
        own = _cosines_between(spectra, earlier, later)
        worst = cosines.take(later, axis=0).argmin(axis=1)
        least = np.maximum(cosines[later, worst], np.maximum(limits[earlier], limits[later]))
        places = later[own > least], worst[own > least]
        closest[places], cosines[places] = earlier[own > least], own[own > least]
    later = np.flatnonzero(closest[:, 0] >= 0)
    order = np.argsort(-cosines[later], axis=1)
    closest, cosines = (np.take_along_axis(each[later], order, 1) for each in (closest, cosines))
    pairs = np.column_stack([closest[:, :-1].ravel(), later.repeat(_CROWD - 1)])
    is_crowded = (closest[:, -1] >= 0).repeat(_CROWD - 1)
    distances = 1 + _ROUNDING - cosines
    standing = (distances[:, :-1] / distances[:, -1:]).ravel()[is_crowded]
    return Proposals(
        pairs[~is_crowded & (pairs[:, 0] >= 0)],
        pairs[is_crowded][np.argsort(standing, stable=True)],
    )


def _pixel_counts(sketches: np.ndarray) -> np.ndarray:
    return sketches["size"][:, 0].astype(np.uint32) * sketches["size"][:, 1]


def _hashes(spectra: np.ndarray, among: np.ndarray) -> np.ndarray:
    """A bit for each frequency: whether it is stronger than usual in this dataset.

    A mirror changes no strength, and what all the images share uses up no bit.
    """
    usual: Any = _USUAL_STRENGTH
    # A few images, or many copies of one, would otherwise lie right at the median.
    if len(among) > 64:
        some = spectra[among[:: len(among) // 4096 + 1]]
        usual = 0.8 * np.median(np.abs(_unit(some)), axis=0) + 0.2 * usual
    hashes = np.empty(len(among), np.uint64)
    for start in range(0, len(among), 2048):
        strengths = np.abs(_unit(spectra[among[start : start + 2048]]))
        hashes[start : start + 2048] = np.packbits(strengths > usual).view(np.uint64)
    return hashes


def _close_hashes(hashes: np.ndarray) -> Iterator[np.ndarray]:
    """Hashes that differ in few bits share their leading bits in some order, and sort together.

    Each result is a row of earlier positions and a row of later ones, none of them twice.
    """
    for turn in range(_ORDERS):
        shift = np.uint64(turn * 64 // _ORDERS)
        order, _ = sorted_by(hashes << shift | hashes >> (np.uint64(64) - shift))
        ordered = hashes.take(order)
        for gap in range(1, _NEIGHBOURS + 1):
            apart = np.bitwise_count(ordered[gap:] ^ ordered[:-gap])
            close = np.flatnonzero(apart <= _MOST_BITS_APART)
            pairs = np.array([order[close], order[close + gap]])
            is_rising = pairs[0] < pairs[1]
            yield from filter(np.size, (pairs[:, is_rising], pairs[::-1, ~is_rising]))


def _cosines_between(spectra: np.ndarray, ones: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each pair, under the mirror that suits it best."""
    cosines = np.empty(len(ones), np.float32)
    for start in range(0, len(ones), 512):
        some = slice(start, start + 512)
        one, other = (spectra[each[some]].astype(np.float32) for each in (ones, others))
        lengths = np.sqrt(np.vecdot(one, one) * np.vecdot(other, other))
        cosines[some] = np.maximum.reduce(_MIRRORS @ (one * other).T) / lengths
    return cosines


def _unit(spectra: np.ndarray) -> np.ndarray:
    values = spectra.astype(np.float32)
    values /= np.sqrt(np.maximum(np.einsum("ij,ij->i", values, values), 1))[:, None]
    return values
