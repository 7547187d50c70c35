"""What a cell, a column's name or a column's values look like."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

from kerasrec.core.signatures import IMAGE_SUFFIXES


def _names(spaced: str) -> frozenset[str]:
    return frozenset(spaced.split())


# Column names as `plain` spells them. Of two sets, the first wins over the second.
TEXT_NAMES = (
    _names("text texts texte texto testo tekst текст 文本 テキスト"),
    _names(
        "sentence sentences review reviews reviewtext reviewbody message messages msg sms content "
        "contents body comment comments commenttext tweet tweets tweettext document doc utterance "
        "question query headline title description abstract article phrase post email summary "
        "feedback input nachricht kommentar 内容 评论 标题 句子"
    ),
)
LABEL_NAMES = (
    _names("label labels 标签 ラベル"),
    _names(
        "class classes classname classlabel labelname labeltext target category categoryname "
        "sentiment polarity intent topic emotion species breed diagnosis y klasse kategorie "
        "classe catégorie clase categoria categoría etiqueta класс 类别 分类"
    ),
    _names("classid classindex labelid categoryid"),
)
IMAGE_NAMES = _names(
    "filename file filepath fname path image images imagename imagepath imagefile imagefilename "
    "imageid img imgname imgpath imgid photo picture frame"
)
TAG_NAMES = _names("tags genres categories topics emotions")
MEASURE_NAMES = _names("age boneage realage apparentage price")
SUM_NAMES = _names("total totals grandtotal sum average mean summe gesamt 合计 合計")
SPLIT_NAMES = _names("split set subset partition")
# What is told of an example beside its class.
DETAIL_NAMES = _names(
    "author user username owner creator photographer artist credit license licence copyright "
    "source url link date time timestamp year width height size bytes format mode channels count "
    "freq frequency epoch step"
)
_LOG_ENTRY = re.compile(r"(.*\W)?(DEBUG|INFO|WARN(ING)?|ERROR|CRITICAL)\b|\W?\d+[-/:]\d\d[-/:]\d\d")
_ID_NAME = re.compile(r"|id|ids|idx|index|no|nr|row|key|uid|uuid|guid|unnamed\d+")
_OTHER_NAME = re.compile(
    r"(v|x|y|col|column|field|sentence|text)\d+|[xy](min|max)|width|height|rating|score|stars|date"
)
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?")
_NUMBER_LIST = re.compile(r"[\s\[]*(-?\d[\d.eE+-]*+[\s,\[\]]++){32}")
_CURRENCY = "[$¢£¤¥\u20a0-\u20bf￥]"
_MONEY = re.compile(rf"(-?)({_CURRENCY})\s?(-?\d[\d.,'\s]*)|(-?\d[\d.,'\s]*?)\s?({_CURRENCY})")
_FLAG = re.compile(r"\s*([01０１]([.,]0+)?(e[-+]?0+)?|true|false)\s*", re.IGNORECASE)
# Scripts without spaces count a word a character.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]|[^\W\d_]+(?:[_\d]+[^\W\d_]*)*")


def plain(name: Any) -> str:
    return re.sub(r"[\W_]+", "", str(name)[:200]).casefold()


def is_known_name(cell: Any) -> bool:
    name = plain(cell)
    known = (*TEXT_NAMES, *LABEL_NAMES, IMAGE_NAMES, TAG_NAMES)
    is_listed = any(name in names for names in known)
    return bool(name and (is_listed or _ID_NAME.fullmatch(name) or _OTHER_NAME.fullmatch(name)))


def is_id_name(name: str) -> bool:
    return bool(
        _ID_NAME.fullmatch(plain(name))
        or re.search(r"^[iI][dD][_ ]|[_ ][iI][dD]$|[a-z]I[dD]$", name)
    )


def is_number(cell: Any) -> bool:
    return isinstance(cell, str) and len(cell) < 64 and bool(_NUMBER.fullmatch(cell.strip()))


def without_currency(cell: str) -> tuple[str, str]:
    """Returns the amount and the sign in a cell such as "$12.50", or else the cell and ""."""
    if len(cell) > 63 or not (found := _MONEY.fullmatch(cell.strip())):
        return cell, ""
    return (found[1] + found[3], found[2]) if found[2] else (found[4], found[5])


def is_number_list(cell: Any) -> bool:
    """Whether a cell holds many numbers, as an image's pixels or a vector."""
    if isinstance(cell, list):
        return len(cell) > 7 and all(isinstance(each, int | float | list) for each in cell[:8])
    return isinstance(cell, str) and bool(_NUMBER_LIST.match(cell))


def is_box(cell: Any) -> bool:
    """Whether a cell holds four numbers, which may have decimal commas."""
    return 4 <= len(re.findall(r"\d[\d.]*(?:[eE][-+]?\d+)?", str(cell)[:200])) <= 8


def is_flag(cell: Any) -> bool:
    return isinstance(cell, str) and bool(_FLAG.fullmatch(cell))


def is_set(cell: Any) -> bool:
    return is_flag(cell) and cell.lstrip()[0] in "1１tT"


def is_withheld(label: Any, marks: Collection[str]) -> bool:
    """Whether a label, or each of its cells, is one of these stand-ins."""
    if isinstance(label, tuple):
        filled = (cell for cell in label if is_set(cell) or not is_flag(cell))
        return all(str(cell).strip() in ("", "-1", "-1.0", "?") for cell in filled)
    return str(label).strip() in marks


def is_image(cell: Any) -> bool:
    """Whether a cell names an image file, or holds an image as Hugging Face's Parquet does."""
    if not isinstance(cell, str):
        return isinstance(cell, dict) and "bytes" in cell
    name = cell.strip().lower()
    return name.endswith(IMAGE_SUFFIXES) and "http://" not in name and "https://" not in name


def word_count(cell: Any) -> int:
    return len(_WORD.findall(cell[:200])) if isinstance(cell, str) else 0


def is_sentence(cell: Any) -> bool:
    return word_count(cell) > 2 and (" " in cell or not cell.isascii())


def is_log_entry(cell: Any) -> bool:
    """Whether a cell is a log's level or time."""
    return isinstance(cell, str) and bool(_LOG_ENTRY.match(cell[:80]))


def mostly(test: Callable[[Any], Any], values: Sequence[Any], share: float = 0.8) -> bool:
    # A hundred tell as much as all, and this runs whenever a path is recognised.
    some = values[:: len(values) // 100 + 1]
    return bool(some) and sum(bool(test(value)) for value in some) >= share * len(some)


def repeats(values: Sequence[Any]) -> bool:
    """Whether the values come again and again, as labels do."""
    return bool(values) and len(set(map(str, values))) <= 0.7 * len(values)
