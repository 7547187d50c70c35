"""Which JSON files hold COCO annotations, and which image each entry means."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from kerasrec.core.errors import OptionError, listed
from kerasrec.core.paths import Listing
from kerasrec.core.splits import TRAIN, split_of, usual_split
from kerasrec.datasets.annotations import detection_files as shared
from kerasrec.datasets.annotations.detection_files import named_split, stem, steps
from kerasrec.datasets.image_matching import Candidate, ImageMatcher

_DEEPEST_FILE = 4
_MOST_FILES_TRIED = 64
_USUAL_NAME = re.compile(r"coco$|annotations|instances|^(train|val|valid|test)$", re.I)
_GLIMPSE_BYTES = 1 << 16
# The official download keeps the annotations of its other tasks in the same folder.
_OTHER_TASKS = ("captions_", "image_info_", "person_keypoints_", "panoptic_", "stuff_")
_CLUES = (
    Candidate.agreeing_folders,
    Candidate.nearness_to_file,
    Candidate.folder_is_named_by_file,
    Candidate.is_in_same_split,
    Candidate.is_in_image_folder,
    Candidate.is_spelt_alike,
    Candidate.shallowness,
)


class Choice(NamedTuple):
    by_split: dict[str, list[str]]
    passed_over: list[str]


def candidates(listing: Listing) -> Iterator[str]:
    """JSON files near the top. A folder of one file an image is only sampled."""
    tried: Counter[str] = Counter()
    for name in sorted(listing.with_suffix(".json"), key=lambda name: name.count("/")):
        tried[os.path.dirname(name)] += 1
        is_sampled = tried[os.path.dirname(name)] <= _MOST_FILES_TRIED
        if name.count("/") < _DEEPEST_FILE and (is_sampled or _USUAL_NAME.search(stem(name))):
            yield listing.full(name)


def is_coco(path: str) -> bool:
    ends = shared.glimpse(path, _GLIMPSE_BYTES)
    lists = set(re.findall(rb'"(images|annotations|categories)"\s*:\s*\[\s*[{\]]', ends))
    keys = set(re.findall(rb'"(file_name|coco_url|image_id|category_id)"\s*:', ends))
    is_captions = b'"caption"' in ends and b'"category_id"' not in ends
    return not ends.startswith(b"[") and bool(lists) and len(lists | keys) > 1 and not is_captions


def choose(listing: Listing) -> Choice:
    """The annotation files of each split of a folder."""
    jsons = [*candidates(listing)]
    found = [*filter(is_coco, jsons)]
    # A damaged val.json beside a sound train.json must be an error, not a missing split.
    patterns = {_without_split(path[len(listing.folder) :]) for path in found}
    found = [path for path in jsons if _without_split(path[len(listing.folder) :]) in patterns]
    found = [p for p in found if not os.path.basename(p).startswith(_OTHER_TASKS)] or found
    usual = [path for path in found if shared.holds_annotations(os.path.dirname(path))] or found
    if len(usual) < 2:
        return Choice({TRAIN: usual} if usual else {}, [p for p in found if p not in usual])

    splits: dict[str, list[str]] = {}
    for path in usual:
        splits.setdefault(_split_of(path, listing.folder, usual), []).append(path)
    if TRAIN in splits:
        splits.pop("", None)
    elif "" in splits:
        splits[TRAIN] = splits.pop("")
    for split, group in splits.items():
        if len(set(map(os.path.dirname, group))) < len(group):
            raise OptionError(
                f"{listing.path} has several COCO files that may be the {split} split: "
                f"{listed(map(os.path.basename, group))}. Choose with "
                'path={"train": ..., "validation": ...}; a list of files joins them.'
            )
    chosen = {path for group in splits.values() for path in group}
    return Choice(splits, [path for path in found if path not in chosen])


def _split_of(path: str, root: str, others: Sequence[str]) -> str:
    if split := named_split(stem(path)):
        return split
    by_folder = shared.split_of_folder(os.path.dirname(path), root, shared.common_folder(others))
    # CVAT names its files for subsets, which may be called anything.
    subset = re.fullmatch(r"instances_(?!default$|trainval)(\w[\w-]{0,63})", stem(path), re.ASCII)
    has_train = any(named_split(stem(other)) == TRAIN for other in others)
    is_subset = subset and has_train and not re.search(r"val|\d{4}|all|full", subset[1])
    return by_folder or (subset[1] if subset and is_subset else "")


def _without_split(name: str) -> str:
    return re.sub("[A-Za-z]+", lambda word: "*" if usual_split(word[0]) else word[0], name)


def matcher_for(path: str, images: Iterable[str], names: Iterable[str]) -> ImageMatcher:
    split = named_split(stem(path)) or split_of(*steps(path)[-2:-4:-1], whole=True)
    return ImageMatcher(images, split, names=names, suffix="required", clues=_CLUES)
