"""Small trees of class folders, and what a builder made of them."""

import io
import itertools
import re

import numpy as np
import pytest
from PIL import Image

import kerasrec


def encoded(pixels, file_format="PNG", **options):
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(buffer := io.BytesIO(), file_format, **options)
    return buffer.getvalue()


def write(root, contents):
    for name, content in contents.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def image_tree(root, names):
    """Each image is filled with its position in `names`."""
    numbered = enumerate(names.split())
    return write(root, {name: encoded(np.full((4, 6, 3), n, np.uint8)) for n, name in numbered})


def warned(source, **options):
    """A prepared builder that gave exactly one warning."""
    builder = kerasrec.builder(source, **options)
    with pytest.warns(kerasrec.DataWarning) as caught:
        builder.prepare()
    assert len([each for each in caught if each.category is kerasrec.DataWarning]) == 1
    return builder


def counts(builder):
    return {name: split.class_counts for name, split in builder.info.splits.items()}


def kinds(builder):
    return sorted(problem.kind for problem in builder.info.problems)


def labels(builder, split="train"):
    return [example["label"] for example in builder.examples(split)]


def expanded(patterns):
    """Expands braces as a shell does. `~` stands for a space within a name."""
    names = []
    for pattern in patterns.split():
        pieces = re.split(r"[{}]", pattern.replace("~", " "))
        choices = [piece.split(",") if n % 2 else [piece] for n, piece in enumerate(pieces)]
        names += map("".join, itertools.product(*choices))
    return names


def photo_tree(root, patterns, masks=""):
    """Writes images of noise, each unlike the others, and masks of one white square."""
    square = np.pad(np.full((8, 8), 255, np.uint8), 8)
    contents = {n: encoded(square, "JPEG" if ".jpg" in n else "PNG") for n in expanded(masks)}
    for name in expanded(patterns):
        noise = np.random.default_rng([*name.encode()]).integers(0, 256, (24, 24, 3), np.uint8)
        contents[name] = encoded(noise, "PNG" if name.endswith(".png") else "JPEG")
    return write(root, contents)


def offered(source, **options):
    """The builder of each line that the error about a source offers."""
    with pytest.raises(kerasrec.OptionError) as caught:
        kerasrec.builder(source, **options).prepare()
    lines = re.findall(r"kerasrec\.load(\(.*\))$", str(caught.value), re.MULTILINE)
    return [eval(f"kerasrec.builder{line}") for line in lines]
