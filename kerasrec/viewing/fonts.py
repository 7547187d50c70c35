"""A font on this machine that has the letters of a text."""

import contextlib
import functools
from collections.abc import Iterator

from PIL import ImageFont

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

SIZE = 13
# Pillow looks for these in the system's font folders. Its own font has little beyond ASCII.
_FILES = (
    *("DejaVuSans.ttf", "NotoSans-Regular.ttf", "NotoSansCJK-Regular.ttc", "NotoSansCJK-VF.ttc"),
    *("SourceHanSans-Regular.ttc", "wqy-microhei.ttc", "wqy-zenhei.ttc"),
    *("DroidSansFallbackFull.ttf", "NotoSansThai-Regular.ttf", "NotoSansDevanagari-Regular.ttf"),
    *("Arial Unicode.ttf", "PingFang.ttc", "Hiragino Sans GB.ttc"),
    *("segoeui.ttf", "msyh.ttc", "malgun.ttf", "simsun.ttc"),
)
_NO_LETTER = "\uffff"


def font_for(text: str) -> Font | None:
    """The first font that has every letter, if there is one."""
    for font in _fonts():
        if all(_has(font, letter) for letter in set(text) - {" "}):
            return font
    return None


@functools.cache
def plain_font() -> Font:
    return ImageFont.load_default(SIZE)


def _fonts() -> Iterator[Font]:
    yield plain_font()
    yield from filter(None, map(_installed, _FILES))


@functools.cache
def _installed(name: str) -> Font | None:
    with contextlib.suppress(OSError):
        return ImageFont.truetype(name, SIZE)
    return None


@functools.lru_cache(maxsize=4096)
def _has(font: Font, letter: str) -> bool:
    # A font draws all the letters that it lacks alike.
    drawn, lacking = font.getmask(letter, "L"), font.getmask(_NO_LETTER, "L")
    return (drawn.size, bytes(drawn)) != (lacking.size, bytes(lacking))
