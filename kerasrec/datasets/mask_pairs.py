"""Which images are the segmentation masks of others."""

import functools
import io
import math
import os
import re
import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from kerasrec.core import files
from kerasrec.core.paths import Listing, common_folder, steps

_MASK = (
    r"masks?|labels?|gts?|gtfine|gtcoarse|ground[ _-]?truths?|ann|annos?|annots?|annotations?|"
    r"segs?|segm|segmaps?|segmentations?|trimaps?|mattes?|manual|labelids"
)
_PHOTO = r"(?:jpe?g|png)?[ _-]?(?:images?|imgs?)|leftimg8bit"
_MASK_FOLDER = re.compile(rf"(?:{_MASK})(_dir|_png)?|segmentation(class|object)\w*")
_PHOTO_FOLDER = re.compile(rf"(?:{_PHOTO})(_dir|_png)?")
_ROLE = re.compile(rf"(?:{_MASK_FOLDER.pattern}|{_PHOTO_FOLDER.pattern})(?![a-z])")
_SPLIT = re.compile(r"[ _-]?(train(ing)?|val(id(ation)?)?|test(ing)?)[ _-]?")
_LAST_WORD = re.compile(r"[ _.-]+[^\W\d_][^ _.-]*$")
# As in "train_masks", "trainannot", "1st_manual", "LabeledApproved" or "y_train".
_MENTIONS_MASKS = re.compile(
    rf"({_MASK})(?![a-z])|segmentation|mask|(?<!un)labell?ed|"
    r"^y_(train|val|test)|^(train|val\w*|test)_y$"
)
_MASK_TAG = re.compile(rf"(?:[ _.-](?:{_MASK}))+(?:[_-]?[0-9]{{1,2}})?$|^(?:{_MASK})[_-]")
_PHOTO_TAG = re.compile(rf"[_-](?:{_PHOTO}|sat|rgb|training|test)$|^(?:{_PHOTO})[_-]?")
# Each of those words has one of these in it, and most datasets have none.
_TRACES = (
    *("mask", "label", "gt", "truth", "ann", "seg", "trimap", "matte", "manual"),
    *("y_train/", "train_y/"),
)
_MOST_OPENED = 5
# The last answer for each listing, since several formats ask about the same images.
_JUDGED = weakref.WeakKeyDictionary[Listing, tuple[Sequence[str], list[str]]]()

# The word that marks a folder of masks, the tag in their names, and their suffix.
_Style = tuple[str, str, str]


def masks_among(listing: Listing, images: Sequence[str]) -> list[str]:
    """Returns those of these names of images that are the masks of others among them.

    Images that are named as masks in the same way are judged together, by a few of them.
    """
    if listing not in _JUDGED or _JUDGED[listing][0] != images:
        _JUDGED[listing] = images, _masks_among(listing, images)
    return [*_JUDGED[listing][1]]


def _masks_among(listing: Listing, images: Sequence[str]) -> list[str]:
    text = "\n".join(images).lower()
    if not any(trace in text for trace in _TRACES) or not (styles := _by_style(images)):
        return []
    # A folder such as "annotated" may hold 1.jpg beside 1_mask.png.
    tagged = {mark for mark, tag, _ in styles if tag}
    suspects = {
        name for (mark, tag, _), own in styles.items() if tag or mark not in tagged for name in own
    }
    by_key, by_folder = defaultdict(list), {}
    for name in images:
        folder, bare, _ = _divided(name)
        if _PHOTO_FOLDER.fullmatch(folder.rpartition("/")[2]):
            by_folder[os.path.dirname(folder)] = name
        elif name in suspects:
            continue
        by_key[without_tag(bare)].append(name)
    masks: set[str] = set()
    for style, names in styles.items():
        sample = names[:: math.ceil(len(names) / (4 * _MOST_OPENED))]
        pairs = {name: photo for name in sample if (photo := _photo_of(name, style, by_key))}
        is_paired = 2 * len(pairs) >= len(sample)
        if not is_paired and _MASK_FOLDER.fullmatch(style[0]):
            # A folder of masks beside a folder of images may name its files in any way.
            above = {name: os.path.dirname(_divided(name)[0]) for name in sample}
            pairs = {name: by_folder[at] for name, at in above.items() if at in by_folder}
        if 2 * len(pairs) >= len(sample) and (
            (is_paired and _names_settle(style, pairs)) or _pixels_settle(listing, style, pairs)
        ):
            masks.update(names)
    return [name for name in images if name in masks]


def named_as_masks(images: Sequence[str], known: Sequence[str] = ()) -> list[str]:
    """Judges by names alone, for data that is known to have masks.

    With `known`, which are surely masks, it adds only those that are named in the same way.
    """
    styles, sure = _by_style(images), set(known)
    if sure:
        ways = {style[:2] for style, names in styles.items() if not sure.isdisjoint(names)}
        marks = {mark for mark, tag in ways if not tag and _is_named(_MASK_FOLDER, mark)}
        chosen = [style for style in styles if style[:2] in ways or style[0] in marks]
    elif sum(map(len, styles.values())) < len(images):
        chosen = list(styles)
    else:
        # Every folder is named like seg_train, so only the last one or a tag can tell.
        chosen = [style for style in styles if style[1] or _is_named(_MASK_FOLDER, style[0])]
    return sorted(name for style in chosen for name in styles[style])


def keys_of_mask(bare: str) -> Iterator[tuple[str, str]]:
    """Yields the stems that a mask's image may have, likeliest first, with what the mask adds."""
    yield bare, ""
    for key in (untagged := _MASK_TAG.sub("", bare), without_tag(untagged)):
        if key != bare:
            yield key, bare.replace(key, "", 1)
    # As in CamVid's "_L" and Cityscapes' "_gtFine_color".
    key = bare
    for _ in range(3):
        key = _LAST_WORD.sub("", key)
        yield key, bare[len(key) :]


def without_tag(bare: str) -> str:
    """An image's stem without a word such as "_sat", which its mask does not repeat."""
    return _PHOTO_TAG.sub("", bare)


def is_mask_tag(tag: str) -> bool:
    return bool(_MASK_TAG.search(tag))


def without_roles(folder: str) -> str:
    """What a folder's name says besides that it holds images or masks: "train" of "trainannot"."""
    return _ROLE.sub("", folder.lower()).strip(" _-")


def _is_named(role: re.Pattern[str], folder: str) -> bool:
    """Whether a folder is named for a role, with or without a split."""
    return bool(role.fullmatch(_SPLIT.sub("", folder)))


def mentions_masks(folder: str) -> bool:
    return bool(_MENTIONS_MASKS.search(folder.lower()))


def _divided(name: str) -> tuple[str, str, str]:
    """Returns the folder, the stem and the suffix, in lower case."""
    folder, _, file = name.lower().rpartition("/")
    bare, _, suffix = file.rpartition(".")
    return folder, bare or suffix, suffix


def _by_style(images: Sequence[str]) -> dict[_Style, list[str]]:
    # A folder around all of them, such as "face_masks", says nothing of any one.
    around = len(steps(common_folder(images)))

    @functools.cache
    def mark_of(folder: str) -> str:
        return next(filter(mentions_masks, folder.split("/")[around:][::-1]), "")

    styles = defaultdict(list)
    for name in images:
        folder, bare, suffix = _divided(name)
        mark, tag = mark_of(folder), _MASK_TAG.search(bare)
        if mark or tag:
            styles[mark, tag[0].strip("0123456789 _.-") if tag else "", suffix].append(name)
    return styles


def _photo_of(mask: str, style: _Style, by_key: dict[str, list[str]]) -> str | None:
    folder, bare, _ = _divided(mask)
    keys = (without_tag(key) for key, _ in keys_of_mask(bare))
    namesakes = ([name for name in by_key.get(key, ()) if name != mask] for key in keys)
    found = next(filter(None, namesakes), [])
    beside = next((name for name in found if _divided(name)[0] == folder), None)
    if not style[0]:
        return beside
    own = set(folder.split("/"))
    # What lies in seg_test is no photo of what lies in seg_train.
    mark = _SPLIT.sub("", style[0])
    others = [n for n in found if mark not in _SPLIT.sub("", _divided(n)[0]).split("/")]
    beside = beside if style[1] else None
    return min(others, key=lambda name: len(own ^ {*_divided(name)[0].split("/")}), default=beside)


def _names_settle(style: _Style, pairs: dict[str, str]) -> bool:
    """Whether they are like images/1.jpg with masks/1.png, or 1.jpg with 1_mask.png."""
    mark, _, suffix = style
    photos = [*map(_divided, pairs.values())]
    if not mark or all(map(_lie_together, pairs.items())):
        return suffix == "png" and all(own in ("jpg", "jpeg") for _, _, own in photos)
    return _is_named(_MASK_FOLDER, mark) and all(
        any(_is_named(_PHOTO_FOLDER, f) or f == without_roles(mark) for f in folder.split("/") if f)
        for folder, _, _ in photos
    )


def _lie_together(pair: tuple[str, str]) -> bool:
    return len({*map(os.path.dirname, pair)}) == 1


def _pixels_settle(listing: Listing, style: _Style, pairs: dict[str, str]) -> bool:
    some = [*pairs.items()][:: math.ceil(len(pairs) / _MOST_OPENED)]
    # Among drawings every image is flat, and "mask" may be one of their classes.
    votes = [
        _is_flat(listing.full(mask)) and not (style[0] and _is_flat(listing.full(photo)))
        for mask, photo in some
    ]
    return 2 * sum(votes) > len(votes)


def _is_flat(path: str) -> bool:
    """Whether nearly all of an image has one of a few colours."""
    try:
        with Image.open(io.BytesIO(files.read_bytes(path))) as image:
            is_jpeg = image.format == "JPEG"
            pixels = np.asarray(image.resize((48, 48), Image.Resampling.NEAREST)).reshape(48**2, -1)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return False
    counts = np.sort(np.unique(pixels, axis=0, return_counts=True)[1])
    # JPEG blurs the edges of a mask, but leaves it near black and white.
    is_two_tone = is_jpeg and ((pixels < 24) | (pixels > 231)).mean() > 0.95
    return bool(is_two_tone or counts[-16:].sum() > 0.9 * len(pixels))
