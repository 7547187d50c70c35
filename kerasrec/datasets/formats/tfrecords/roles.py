"""Which feature of someone's records is the image, the text, the label, and so on."""

import re
from collections.abc import Container, Mapping, Sequence

from kerasrec.core.errors import OptionError, ambiguous, listed, unknown
from kerasrec.datasets.record_images import holds_image_file
from kerasrec.datasets.record_keys import answer_in, carried_split, pair_among, unread_answers
from kerasrec.datasets.record_source import RecordSource
from kerasrec.datasets.record_values import CORNERS, are_whole, column, is_text, mostly, raw_column
from kerasrec.records.features import Features
from kerasrec.records.schema import Schema

_PREFIX = r"((image|img|train|val|test)[/_])?"
# For each role, patterns of feature names from the surest down. Letter case does not count.
_NAMES = {
    "label_name": ["image/class/text", r"(label|class)[/_](name|text|string)"],
    "label": [
        "image/class/label|objects?/label",
        _PREFIX + r"labels?([/_](id|ids|index|raw))?",
        r"class(es)?([/_](id|ids|index|label))?|category(_id)?|targets?",
    ],
    "shape": [_PREFIX + "shape"],
    "height": [_PREFIX + "(height|rows|h)"],
    "width": [_PREFIX + "(width|cols|w)"],
    "channels": [_PREFIX + "(depth|channels?|num_channels)"],
    "boxes": [r"ground_truth|(objects?/|gt_)?(bbox(es)?|box(es)?|bounding_box(es)?)"],
    **{corner: [rf"(.*[/_])?{corner[0]}_?{corner[1:]}s?"] for corner in CORNERS},
    "image": [_PREFIX + r"(images?|imgs?|encoded|pixels)([/_](raw|encoded|bytes|data|jpe?g))?"],
    "text": [r"(char|token|word|input)_ids", "text|sentence|review|content|document", "tokens"],
    "text_pair": [],
    "mask": [],
}
ROLES = tuple(_NAMES)
# Never taken for the input or the label merely because nothing else is left.
_BOOKKEEPING = re.compile(
    r"(.*[/_])?(id|idx|index|key|name|filename|file|path|uri|url|split|format|len|length|size|mask)"
)
_SCORE = re.compile(r"(.*[/_])?(score|rating|sentiment)s?", re.I)
_IMAGENETS_OWN = re.compile(r"image/(class|object/bbox)/.*")


def assign(
    source: RecordSource,
    given: Mapping[str, str | None],
    task: str | None,
    needs_label: bool = True,
) -> dict[str, str]:
    """Returns the feature of each role that has one. `given` names some, or rules them out.

    Whatever is not boxes is the "label", even if it is a mask or a number.
    """
    source.refuse_sequences()
    found, where = source.sampled_schema, source.record_files[0]
    given = {role: key and source.spellings.of(key) for role, key in given.items()}
    for role, key in given.items():
        if key is not None and key not in found:
            raise unknown(f"feature for feature_keys[{role!r}]:", key, found)
    given |= {"label": given.pop("mask")} if given.get("mask") else {}
    keys = {role: key for role, key in given.items() if key is not None}
    masks = [key for key in found if answer_in(key) == "masks" and key not in keys.values()]
    masks = [
        key for key in masks if mostly(holds_image_file, raw_column(source.sample, key))
    ] or masks
    if task not in (None, "detection"):
        given = {"boxes": None, **given}
    if {"image", "text"} <= keys.keys():
        raise OptionError(
            "`feature_keys` names both an image and a text. No task takes both: name one."
        )
    for role, patterns in _NAMES.items():
        if role not in given and not _is_ruled_out(role, keys, given):
            free = [key for key in found if key not in keys.values()]
            matches = (
                [key for key in free if re.fullmatch(each, spelt(key), re.I)]
                for spelt in (str, lambda key: carried_split(key)[1])
                for each in patterns
            )
            _take(keys, role, next(filter(None, matches), []), where)
    if task == "segmentation" and "label" not in given:
        _take(keys, "label", masks, where)
    if {"image", "text"} <= keys.keys():
        raise OptionError(
            f"{where}: the records have an image, {keys['image']!r}, and a text, {keys['text']!r}. "
            f"Say which is the input, as in feature_keys={{'image': {keys['image']!r}}}."
        )
    if not keys.keys() >= set(CORNERS) or "boxes" in keys:
        keys = {role: key for role, key in keys.items() if role not in CORNERS}
    if "image" not in keys and not given.keys() & {"text", "text_pair"}:
        texts = [key for key in found if mostly(is_text, raw_column(source.sample, key))]
        keys |= dict(zip(("text", "text_pair"), pair_among(texts), strict=False))
    floats = [key for key in found if (found[key].kinds, found[key].longest) == ({"float"}, 1)]
    floats = [key for key in floats if key not in keys.values() and not _BOOKKEEPING.fullmatch(key)]
    if task == "regression" and "label" not in keys:
        _take(keys, "label", [*filter(_SCORE.fullmatch, floats)] or floats, where)
    is_guess = "label" not in keys
    _assign_by_content(keys, source, given)
    if "text" in keys:
        keys = {role: key for role, key in keys.items() if role.startswith(("text", "label"))}
    if not keys.keys() & {"image", "text"}:
        raise source.no_task("no feature is plainly an image or a text", can_be_named=True)
    if "label" not in keys and "label_name" in keys:
        keys["label"] = keys.pop("label_name")
    if not keys.keys() & {"label", "boxes"} and "label" not in given:
        _take(keys, "label", [*(masks if "image" in keys else ()), *floats], where)
        is_guess = False
    if not keys.keys() & {"label", "boxes"} and needs_label:
        raise source.no_task("no feature is plainly a label", can_be_named=True)
    if (is_guess or not task) and not given.keys() & {"label", "boxes"}:
        _mind_unread(keys, source, is_guess and not answer_in(keys.get("label", "label")))
    return keys


def _mind_unread(keys: Mapping[str, str], source: RecordSource, is_guess: bool) -> None:
    """Reports unread features that look like answers, or asks if the label was a mere guess."""
    found, label = source.sampled_schema, keys.get("label", "")
    is_guess = is_guess and carried_split(label)[1].lower() != "y"
    rivals = [
        key
        for key in found
        if key not in keys.values()
        and found[key].longest
        and (answer_in(key) or (is_guess and _SCORE.fullmatch(key)))
        and not (label == "image/class/label" and _IMAGENETS_OWN.fullmatch(key))
    ]
    if rivals and is_guess and source.was_recognised:
        raise ambiguous(
            f"{source.record_files[0]}: {label!r} is the only feature with one whole number, but "
            f"{listed(rivals)} may hold the answers.",
            {
                f"To learn {key!r}": source.load_line(
                    feature_keys={**vars(source)["feature_keys"], "label": key}
                )
                for key in (*(each for each in rivals if answer_in(each) != "boxes"), label)
            },
        )
    if rivals:
        source.report(source.record_files[0], "unread features", unread_answers(rivals), "kept")


def _is_ruled_out(role: str, keys: Mapping[str, str], given: Mapping[str, str | None]) -> bool:
    if role in ("image", "text"):
        return bool(given.get("image") or given.get("text"))
    if role == "shape":
        return bool(given.get("height"))
    if role == "label_name":
        # The names belong to the usual label, not to one that the user chose instead.
        return given.get("label") not in (None, "image/class/label", "label")
    if role == "boxes" or role in CORNERS:
        # ImageNet's records carry boxes beside the one label of the whole image.
        is_whole = keys.get("label") == "image/class/label" and not given.keys() & set(CORNERS)
        return is_whole or "boxes" in given or (role == "boxes" and bool(given.get("xmin")))
    return False


def _assign_by_content(keys: dict[str, str], source: RecordSource, given: Container[str]) -> None:
    found, sample, where = source.sampled_schema, source.sample, source.record_files[0]

    def free() -> list[str]:
        return [
            k for k in found if k not in keys.values() and not _BOOKKEEPING.fullmatch(k.lower())
        ]

    if not keys.keys() & {"image", "text"}:
        roles = {key: _input_role(key, found, sample, given) for key in free()}
        encoded = [
            key
            for key in roles
            if "image" not in given and mostly(holds_image_file, raw_column(sample, key))
        ]
        possible = encoded or [key for key, role in roles.items() if role and role not in given]
        if len(possible) == 1:
            keys["image" if encoded else roles[possible[0]]] = possible[0]
    if not keys.keys() & {"label", "label_name", "boxes"} and "label" not in given:
        single = [k for k in free() if found[k].kinds == {"int64"} and found[k].longest == 1]
        _take(keys, "label", single if keys.keys() & {"image", "text"} else [], where)


def _input_role(
    key: str, found: Schema, sample: Sequence[Features], ruled_out: Container[str]
) -> str:
    summary = found[key]
    if summary.kinds == {"bytes"}:
        raws = raw_column(sample, key)
        is_words = mostly(is_text, raws)
        # A short string is a name or a raw number.
        if "text" in ruled_out or not is_words:
            return "image" if mostly(lambda raw: len(raw) > 8, raws) else ""
        return "text"
    if summary.longest < 2:
        return ""
    if summary.kinds == {"float"} or "text" in ruled_out:
        return "image"
    # Rows of one length with values that fit a byte may be pixels or tokens.
    are_bytes = all(not isinstance(v, list) and are_whole(v, 256) for v in column(sample, key))
    return "" if are_bytes and summary.shortest == summary.longest else "text"


def _take(keys: dict[str, str], role: str, candidates: Sequence[str], where: str) -> None:
    if len(candidates) > 1:
        raise OptionError(
            f"{where}: the {role} could be any of {listed(candidates)}. Choose one, as in "
            f"feature_keys={{{role!r}: {candidates[0]!r}}}."
        )
    if candidates:
        keys[role] = candidates[0]
