"""Seeded copies of images and texts, and look-alikes that are no copies."""

import io
import re
from collections.abc import Callable

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

Rng = np.random.Generator
_FILTERS = [Image.Resampling[name] for name in ("LANCZOS", "BICUBIC", "BILINEAR", "BOX")]


def saved(image: Image.Image, kind: str = "JPEG", quality: int = 90) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, quality=quality, compress_level=1)
    return file.getvalue()


def _scaled(image: Image.Image, rng: Rng, width: float, height: float) -> Image.Image:
    size = max(round(width), 8), max(round(height), 8)
    # OpenCV's default does not smooth before it shrinks, so it leaves the roughest copies.
    if rng.random() < 0.25:
        return Image.fromarray(cv2.resize(np.asarray(image), size))
    return image.resize(size, _FILTERS[rng.integers(len(_FILTERS))])


def _resized(image: Image.Image, rng: Rng) -> Image.Image:
    scale = rng.uniform(0.3, 1.5)
    return _scaled(image, rng, image.width * scale, image.height * scale)


def _stretched(image: Image.Image, rng: Rng) -> Image.Image:
    side = rng.choice([128, 224, 416, 640])
    return _scaled(image, rng, side, side)


def _mirrored(image: Image.Image, rng: Rng) -> Image.Image:
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)


def _saved_again(image: Image.Image, rng: Rng) -> bytes:
    return saved(image, rng.choice(["JPEG", "JPEG", "WEBP", "PNG"]), int(rng.integers(40, 96)))


IMAGE_CHANGES: dict[str, Callable[[Image.Image, Rng], bytes]] = {
    "resized": lambda image, rng: saved(_resized(image, rng), quality=75),
    "stretched": lambda image, rng: saved(_stretched(image, rng), quality=75),
    "saved again": _saved_again,
    "mirrored": lambda image, rng: saved(_mirrored(image, rng), quality=75),
    "all of those": lambda image, rng: _saved_again(_stretched(_mirrored(image, rng), rng), rng),
}


def _words(rng: Rng, count: int) -> str:
    letters = list("abcdefghijklmnopqrstuvwxyz")
    return " ".join("".join(rng.choice(letters, rng.integers(2, 9))) for _ in range(count))


def document(rng: Rng) -> bytes:
    """A page with the same heading and lines as every other."""
    page = Image.new("L", (620, 877), 255)
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(13)
    draw.rectangle((40, 30, 580, 90), 60)
    for top in range(130, 800, 44):
        draw.text((40, top), _words(rng, 14)[:70], 0, font)
    return saved(page)


def screenshot(rng: Rng) -> bytes:
    """One window, in which only a number changes."""
    screen = Image.new("RGB", (800, 500), (245, 245, 248))
    draw, font = ImageDraw.Draw(screen), ImageFont.load_default(16)
    draw.rectangle((0, 0, 800, 50), (30, 70, 160))
    draw.rectangle((0, 50, 170, 500), (210, 214, 222))
    for top in range(80, 480, 40):
        draw.text((20, top), "Settings", (0, 0, 0), font)
        draw.text((210, top), "The balance of this account", (0, 0, 0), font)
    draw.text((600, 200), str(rng.integers(10_000, 100_000)), (0, 0, 0), font)
    return saved(screen, "PNG")


def plain_ground(rng: Rng) -> bytes:
    """One wall in one light, with a camera's noise and now and then a small thing on it."""
    pixels = np.linspace(150, 200, 320)[:, None] + rng.normal(0, 2, (240, 320, 3))
    if rng.random() < 0.5:
        top, left = rng.integers(0, 230, 2)
        pixels[top : top + 8, left : left + 8] = 60
    return saved(Image.fromarray(pixels.astype(np.uint8)))


LOOK_ALIKES = {"documents": document, "screenshots": screenshot, "plain grounds": plain_ground}


def _units(text: str) -> tuple[list[str], str]:
    """The words of a text and what joins them. Chinese goes by its characters."""
    return (list(text), "") if re.search("[\u4e00-\u9fff]", text) else (text.split(), " ")


def _respaced(text: str, rng: Rng, others: list[str]) -> str:
    units, joint = _units(text)
    return "".join(unit + rng.choice([joint, "  ", "\t", "\n"]) for unit in units)


def _edited(text: str, rng: Rng, others: list[str]) -> str:
    """One word in twenty is replaced, left out or added."""
    units, joint = _units(text)
    spare = [unit for unit in _units(others[rng.integers(len(others))])[0] if unit.isalpha()]
    for _ in range(max(1, len(units) // 20)):
        at, word = int(rng.integers(len(units))), str(rng.choice(spare or ["x"]))
        units[at : at + 1] = [[word], [], [word, units[at]]][rng.integers(3)]
    return joint.join(units)


def is_long(text: str) -> bool:
    return sum(any(map(str.isalpha, unit)) for unit in _units(text)[0]) >= 20


TEXT_CHANGES: dict[str, Callable[[str, Rng, list[str]], str]] = {
    "case": lambda text, rng, others: text.upper() if rng.random() < 0.5 else text.title(),
    "spacing": _respaced,
    "punctuation": lambda text, rng, others: re.sub("[.,!?'\"：，！《》“”]", "", text) + "!",
    "words": _edited,
}
