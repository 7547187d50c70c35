"""Small sources on disk for the tests of the tools and of the command."""

import csv

import numpy as np
from PIL import Image

MARKUP = "<script>alert(1)</script>[bold red]x[/]\x1b[2J"


def table(path, rows):
    with open(path, "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    return path


def reviews(path, count=20, more=()):
    rows = [
        (f"review number {n}" + " again" * (n % 3), ("bad", "good")[n % 2]) for n in range(count)
    ]
    return table(path, [*rows, *more])


def photos(folder, classes=("cat", "dog"), count=3):
    rng = np.random.default_rng(0)
    for name in classes:
        (folder / name).mkdir(parents=True)
        for number in range(count):
            pixels = rng.integers(0, 256, (20, 30 + number, 3), np.uint8)
            Image.fromarray(pixels).save(folder / name / f"{number}.png")
    return folder
