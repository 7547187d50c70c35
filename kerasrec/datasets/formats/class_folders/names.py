"""What a name says of the files under it: that they are a class, a split, a batch or a setting."""

import re
from collections.abc import Callable, Collection
from typing import Literal

from kerasrec.core.splits import split_of, usual_split

# Names that say what a folder holds, and not which class.
CONTAINER_NAMES = {"images", "imgs", "img", "jpegimages", "texts", "data"}
UNLABELLED_NAMES = {"unsup", "unlabeled", "unlabelled"}

Level = Literal["outer", "likely outer", "either", "inner"]


def _words(text: str) -> set[str]:
    return set(text.split())


_FILE_WORDS = CONTAINER_NAMES | _words(
    "image pic pics picture pictures photo photos file files jpg jpeg png text txt doc docs"
)
_AROUND_SPLITS = _FILE_WORDS | _words(
    "set dataset split list lists names ids seg all v a b public private final new"
)
_OTHER_SPLITS = _words("eval evaluation holdout pred predict prediction predictions inference")
_ALSO_CLASSES = _words("train training val valid dev")
_OF_TRAINING = _words("plots runs logs outputs results checkpoints wandb")
_MONTHS = _words(
    "jan feb mar apr may jun jul aug sep sept oct nov dec january february march april june july "
    "august september october november december"
)
# Numbered folders with these names are pieces of a delivery.
_BATCH_WORDS = _FILE_WORDS | _words(
    "part pt batch fold chunk shard split subset upload export dump download archive dataset "
    "folder dir vol volume disc disk delivery"
)
# These are pieces too if folders lie in them, but classes can be days of growth.
_OCCASION_WORDS = _words("set day week month year session run round cam camera site v version q")
_CLASS_NUMBERINGS = _words(
    "class cls c label category person subject user id s p n digit grade level stage type species"
)
# How or where a file was made, which is seldom what a model should tell.
_SETTING_WORDS = (_BATCH_WORDS | _OCCASION_WORDS | _MONTHS) | _words(
    "indoor indoors outdoor outdoors inside outside night daytime morning evening spring summer "
    "autumn fall winter left right front back rear side top bottom near far north south east west "
    "color colour gray grey grayscale greyscale rgb depth thermal ir segmented raw original "
    "originals augmented aug processed cropped resized old new extra more misc small medium large "
    "web google bing flickr pixabay phone mobile dslr webcam scan scanned studio lab field "
    "synthetic sketch clipart cartoon painting art product view angle video clip seq sequence "
    "take scene source hospital x pre post before after"
)
_CAMERA_WORDS = _words(
    "dsc dscn dscf dcim pxl gopr dji mvimg imgp cimg pict vid frame screenshot screen capture snap "
    "snapshot whatsapp untitled copy sample samples tile patch slice crop page output"
)
_COMMON_CLASSES = _words(
    "cat dog bird horse fish fox owl cow car truck bus apple banana rose tulip daisy pos neg "
    "positive negative neutral good bad ok ng yes no normal abnormal defect defective healthy "
    "diseased benign malignant tumor pneumonia spam ham real fake happy sad angry"
)
_DATE = re.compile(
    r"(?<!\d)((19|20)\d\d[-_. ](0?[1-9]|1[0-2])([-_. ]\d\d?)?|20\d\d(0[1-9]|1[0-2])[0-3]\d|"
    r"\d\d?[-_.]\d\d?[-_.](20)?\d\d)(?!\d)"
)
_YEAR = re.compile(r"(19|20)\d\d")
_NUMBERED = re.compile(r".*\d.*|.*[ _-]([a-z]|one|two|three|[ivx]+)|.*[a-z][A-Z]|.*[ _-][A-Z]")


def words_of(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def is_split(name: str) -> bool:
    """Whether it can only be a split, like "test1" or "val_images" and unlike "test_tube"."""
    words = set(words_of(name)) - _AROUND_SPLITS
    return len(words) == 1 and bool(words <= _OTHER_SPLITS or split_of(*words))


def unlikely_classes(classes: Collection[str]) -> list[str]:
    """Returns those like "test" or "plots", unless "train" or "Val" shows that classes are so."""
    found = [name for name in classes if is_split(name) or name.lower() in _OF_TRAINING]
    return [] if _ALSO_CLASSES.intersection(map(str.lower, found)) else found


def is_index(letter: str, names: Collection[str]) -> bool:
    """Whether a folder only files these by their first letter, as in a/abbey and a/airport."""
    return len(letter) == 1 and all(
        name[0].lower() == letter.lower() and not (_is_serial(name) or name[1] in " _-")
        for name in names
    )


def are_kinds(names: Collection[str]) -> bool:
    """Whether several folders are all named in words, as breeds are, and not as takes or views."""
    return len(names) > 1 and not any(_is_serial(n) or is_setting(n) or split_of(n) for n in names)


def without_split(name: str) -> str:
    return re.sub(r"[A-Z]?[a-z]+|[A-Z]+", lambda w: "*" if usual_split(w[0]) else w[0], name)


def is_batch(name: str) -> bool:
    """Whether it is plainly one piece of a dataset, like "part1" or "2024-03-01"."""
    words = words_of(name)
    is_month = bool(_MONTHS.intersection(words) and _YEAR.search(name))
    return bool(_DATE.search(name)) or is_month or _is_numbered(name, _BATCH_WORDS)


def is_occasion(name: str) -> bool:
    """Whether it is a batch if it holds folders, like "day1" or "2023"."""
    is_time = bool(_YEAR.fullmatch(name)) or name.lower() in _MONTHS
    return is_time or is_batch(name) or _is_numbered(name, _OCCASION_WORDS)


def _is_numbered(name: str, known: set[str]) -> bool:
    words = [word for word in words_of(name) if word not in ("one", "two", "three", "of", "ii")]
    if len(words) > 1 and len(words[-1]) == 1:
        words.pop()
    return bool(words) and words[-1] in known and bool(_NUMBERED.fullmatch(name))


def is_setting(name: str) -> bool:
    words = words_of(name)
    return is_occasion(name) or bool(words and {*words} <= _SETTING_WORDS | {"a", "b", "c"})


def is_camera_name(prefix: str) -> bool:
    """Whether a device or a program begins file names so, like "IMG" or "frame"."""
    words = words_of(prefix)
    return {*words} <= _FILE_WORDS | _CAMERA_WORDS or words[0] in ("screenshot", "whatsapp")


def _is_common_class(name: str) -> bool:
    return any({word, word.removesuffix("s")} & _COMMON_CLASSES for word in words_of(name))


def _is_numbered_class(name: str) -> bool:
    return len(name) < 3 if name.isdigit() else _is_numbered(name, _CLASS_NUMBERINGS)


def _is_serial(name: str) -> bool:
    return len(name) == 1 or any(map(str.isdigit, name))


def look_like_classes(names: Collection[str], surely: bool = False) -> bool:
    """Whether folders may be named for classes, and not for patients, tiles or batches."""
    plain = [name for name in names if not (_is_serial(name) or is_setting(name))]
    may_be = len(plain) > 1 and not surely
    return len(names) > 1 and (may_be or any(map(_is_common_class, plain)))


def class_level(outer: Collection[str], inner: Collection[str]) -> Level:
    """Judges which are the classes, where each of some folders holds the same inner names."""

    def most(test: Callable[[str], bool], names: Collection[str]) -> bool:
        return 2 * sum(map(test, names)) > len(names)

    if most(is_setting, inner):
        # A machine has parts, but batches and dates are not classes whatever they hold.
        return (
            "either" if most(lambda n: is_batch(n) and "part" not in n.lower(), outer) else "outer"
        )
    if most(is_occasion, outer):
        # day1/embryo_3 may be either, while part1/0 and day1/cat can not.
        is_plain = most(is_batch, outer) or most(str.isdigit, inner) or not most(_is_serial, inner)
        return "inner" if is_plain else "either"
    if any(map(_is_common_class, inner)) or most(is_setting, outer):
        return "either"
    if any(map(_is_common_class, outer)) or most(_is_numbered_class, outer):
        return "outer"
    if most(_is_serial, outer) != most(_is_serial, inner):
        is_either = most(_is_serial, outer) and any(len(name) > 1 for name in outer)
        return "either" if is_either else "likely outer"
    if most(_is_serial, inner):
        # Patients' numbers above the classes 0 and 1.
        return "either" if "0" in inner and len(min(outer, key=len)) > 1 else "likely outer"
    return "either" if len(inner) > len(outer) else "likely outer"
