"""Follows tutorial.md, prints the outputs that it quotes, and draws its pictures and the README's.

Usage: python docs/draw_tutorial.py [FOLDER]

The picture of the report is a screenshot, so `chromium` must be on the PATH.
"""

import contextlib
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image, ImageChops, ImageDraw, ImageOps

import kerasrec
from kerasrec import augment

DOCS = Path(__file__).resolve().parent
HEIGHT, GAP = 288, 16


def follow_tutorial() -> None:
    blocks = re.findall(
        r"^```(python|sh)\n(.*?)^```", (DOCS / "tutorial.md").read_text(), re.M | re.S
    )
    namespace: dict[str, object] = {}
    for language, code in blocks:
        if language == "sh":
            # `check` exits with 1, since it finds the faults that the tutorial makes.
            subprocess.run([sys.executable, "-m", *shlex.split(code)], check="check" not in code)
        elif "load_model" in code:
            subprocess.run([sys.executable, "-c", code], check=True)
        else:
            exec(code, namespace)
        sys.stdout.flush()


def trimmed(picture: Image.Image) -> Image.Image:
    white = Image.new("RGB", picture.size, "white")
    return picture.crop(ImageChops.difference(picture, white).getbbox())


def screenshot(page: Path, pattern: str) -> Image.Image:
    """The part of a report that the pattern matches, in the report's own style."""
    html = page.read_text()
    part = re.findall(pattern, html, re.S)[0]
    Path("part.html").write_text(html[: html.index("<h1")] + part)
    flags = ["--headless", "--no-sandbox", "--hide-scrollbars", "--window-size=860,1200"]
    command = ["chromium", *flags, "--screenshot=part.png", "part.html"]
    subprocess.run(command, check=True, capture_output=True)
    return trimmed(Image.open("part.png").convert("RGB"))


def one_example(name: str, steps: object) -> Image.Image:
    """What `show` draws, without the title above it and the id below it."""
    shown = kerasrec.show(name, count=1, seed=1, augment=steps)
    return trimmed(shown.crop((0, 30, shown.width, shown.height - 26)))


def side_by_side(panels: dict[str, Image.Image]) -> Image.Image:
    scaled = [ImageOps.contain(panel, (2 * HEIGHT, HEIGHT)) for panel in panels.values()]
    width = sum(panel.width + GAP for panel in scaled) - GAP
    row = Image.new("RGB", (width, HEIGHT + 2 * GAP), "white")
    left = 0
    for title, panel in zip(panels, scaled, strict=True):
        ImageDraw.Draw(row).text((left, 4), title, "black", font_size=17)
        row.paste(panel, (left, 2 * GAP))
        left += panel.width + GAP
    return row


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
        follow_tutorial()
        Image.open("batch.png").save(folder / "tutorial_batch.jpg", quality=70)
        mistakes = screenshot(Path("errors.html"), r"<h2[^>]*>The worst mistakes.*")
        mistakes.quantize(128).save(folder / "tutorial_mistakes.png", optimize=True)
        worst = screenshot(Path("errors.html"), r"The worst mistakes</h2>.*?(<div.*?</figure>)")
    turns = [augment.RandomFlip(), augment.RandomAffine(rotate=15)]
    panels = {
        "Boxes follow the augmentation": one_example("shapes_detection", augment.Mosaic()),
        "So do masks": one_example("shapes_segmentation", turns),
        "The report finds wrong labels": worst,
    }
    side_by_side(panels).save(folder / "overview.jpg", quality=85)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve() if len(sys.argv) > 1 else DOCS / "images")
