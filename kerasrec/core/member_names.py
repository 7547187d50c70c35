"""The names of a zip's members, which many tools write in their system's own encoding.

Nothing in the zip says which that was. Names are too short for a general detector, so each reading
is scored by how usual its letters are.
"""

import re
import struct
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

_UTF_8_FLAG, _UNICODE_PATH = 0x800, 0x7075
_SAMPLE, _NEAR = 500, 0.15
_USUAL_HANGUL = frozenset(
    "가각간감강개거건검것게격견결경계고곡공과관광교구국군귀규그금기길김꽃나난날남내너년노농누"
    "눈는늘능니다단달담당대더데도독동돼되된두드들등디딸라란람랑래량러레력련령로록료루류르른를"
    "름리린림마만말망매머메면명모목무문물미민바박반발방배백버번벨별병보복본부북분불브비빈사산"
    "살삼상새색생서석선설성세소속손송수숙순술스습승시식신실심아악안암애야약양어언업없에여역연"
    "열영예오온와외요용우운원월위유육은을음의이인일임입있자작장재저적전점정제조종주중증지직진"
    "질집차착참창책처천철청체초최추축출충취치카코크타탄태터테토통트특파판페편평포표품풍프플피"
    "필하학한함합항해행향험현형호화확환활황회효후훈희"
)


class Names(NamedTuple):
    """`guesses` has the encoding that was chosen, if one had to be, and any that fit as well."""

    names: list[str]
    guesses: list[str]


def names_in(members: Sequence[zipfile.ZipInfo], encoding: str | None) -> Names:
    """Raises `UnicodeError` if the user's `encoding` does not fit."""
    found = [*map(_name_or_bytes, members)]
    unknown = [name for name in found if isinstance(name, bytes)]
    guesses = _likely_encodings(unknown) if unknown and not encoding else []
    chosen = encoding or next(iter(guesses), "")
    if encoding:
        # A short name in another encoding may be valid UTF-8 by chance.
        found = [_name_or_bytes(each, trusts_utf_8=False) for each in members]
    elif unknown:
        others = [_name_or_bytes(each, trusts_utf_8=False) for each in members]
        is_mixed = 2 * len(unknown) < sum(isinstance(each, bytes) for each in others)
        found = found if is_mixed or not _decodes(others, chosen) else others
    return Names([n.decode(chosen) if isinstance(n, bytes) else n for n in found], guesses)


def _name_or_bytes(member: zipfile.ZipInfo, trusts_utf_8: bool = True) -> str | bytes:
    if member.flag_bits & _UTF_8_FLAG or member.orig_filename.isascii():
        return member.orig_filename
    written, extra = member.orig_filename.encode("cp437"), member.extra
    while len(extra) >= 4:
        kind, size = struct.unpack_from("<HH", extra)
        field, extra = extra[4 : 4 + size], extra[4 + size :]
        if kind == _UNICODE_PATH and field[1:5] == struct.pack("<I", zlib.crc32(written)):
            return field[5:].decode(errors="replace")
    # macOS and Linux write UTF-8 without saying so.
    return written.decode() if trusts_utf_8 and _decodes([written], "utf-8") else written


def _decodes(names: Sequence[str | bytes], encoding: str) -> bool:
    try:
        b"/".join(name for name in names if isinstance(name, bytes)).decode(encoding)
    except UnicodeError:
        return False
    return True


def _likely_encodings(names: list[bytes]) -> list[str]:
    scores = {}
    for encoding, score in _SCORES.items():
        if _decodes(names, encoding):
            text = b"/".join(names[:: len(names) // _SAMPLE + 1]).decode(encoding)
            words = set(re.findall(r"[A-Za-z\x80-\U0010ffff]+", text))
            each = [score(c, word) for word in words for c in word if not c.isascii()]
            scores[encoding] = sum(each) / max(len(each), 1)
    ranked = sorted(scores, key=lambda encoding: -scores[encoding])
    return [encoding for encoding in ranked if scores[encoding] > scores[ranked[0]] - _NEAR]


def _within(letter: str, encoding: str, first: int, last: int) -> bool:
    """The standards put their usual letters together."""
    return first <= int.from_bytes(letter.encode(encoding, "ignore")) <= last


def _chinese(letter: str, word: str) -> float:
    is_mark = _within(letter, "gb2312", 0xA1A1, 0xA3FE)
    return 0.9 if is_mark or _within(letter, "gb2312", 0xB0A1, 0xD7F9) else 0.2


def _traditional_chinese(letter: str, word: str) -> float:
    return 0.7 if _within(letter, "cp950", 0xA140, 0xC67E) else 0.1


def _japanese(letter: str, word: str) -> float:
    if _within(letter, "cp932", 0x8140, 0x8396):
        return 1
    # An accented letter and the one after it also make a kanji.
    is_usual = _within(letter, "cp932", 0x889F, 0x9872) and not re.search("[A-Za-z]", word)
    return 0.85 if is_usual else 0.2


def _korean(letter: str, word: str) -> float:
    return 1 if letter in _USUAL_HANGUL else 0.4 * _within(letter, "euc_kr", 0xB0A1, 0xC8FE)


def _cyrillic(letter: str, word: str) -> float:
    is_word = re.fullmatch("[\u0401\u0410-\u042f]+|[\u0401\u0410-\u042f]?[\u0430-\u0451]+", word)
    return 0.95 if is_word else 0.1


def _western(letter: str, word: str) -> float:
    is_word = 2 * sum(c.isascii() for c in word) >= len(word)
    return 0.92 if is_word and unicodedata.name(letter, "").startswith("LATIN") else 0.1


_SCORES: dict[str, Callable[[str, str], float]] = {
    "cp850": _western,
    "gb18030": _chinese,
    "cp932": _japanese,
    "cp949": _korean,
    "cp950": _traditional_chinese,
    "cp866": _cyrillic,
}
