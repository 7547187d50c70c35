"""Exports a dataset, loads the bare folder again, and compares the two."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image

import kerasrec


def quiet(source, **options):
    """A prepared builder, whose own problems are not the matter here."""
    builder = (
        source if isinstance(source, kerasrec.Builder) else kerasrec.builder(source, **options)
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", kerasrec.DataWarning)
        builder.prepare()
    return builder


def export(builder, folder, format):
    """Returns all that was said."""
    quiet(builder)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always", kerasrec.DataWarning)
        assert builder.export(folder, format) == folder
    return "\n".join(str(e.message) for e in said if e.category is kerasrec.DataWarning)


def builder_of(base, examples, **members):
    """`examples` are those of train, or those of each split."""
    by_split = examples if isinstance(examples, dict) else {"train": examples}
    options = {key: members.pop(key) for key in [*members] if key in ("class_names", "exif")}
    members |= {"splits": [*by_split], "generate": lambda self, split: by_split[split]}
    return quiet(type("Made", (base,), members)(**options))


def noise(seed, height=24, width=32):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def save(path, pixels, orientation=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if orientation:
        options["exif"] = exif = Image.Exif()
        exif[0x0112] = orientation
    Image.fromarray(pixels).save(path, **options)
    return path


def contents(folder, *suffixes):
    return sorted(p.read_bytes() for p in Path(folder).rglob("*") if p.suffix.lower() in suffixes)


def in_order(builder, split):
    """The examples by their inputs, with names in place of class ids."""
    names, found = np.array(builder.info.class_names, object), []
    for example in builder.examples(split):
        for key in example.keys() & {"label", "labels"}:
            example[key] = np.asarray(names[example[key]]).tolist()
        if "labels" in example and "boxes" not in example:
            example["labels"].sort()
        found.append(example)

    def key(each):
        given = each["image"].tobytes() if "image" in each else each["text"]
        return given, each.get("text_pair"), str(each.get("label"))

    return sorted(found, key=key)


def assert_same(one, other, *keys):
    assert other.info.task == one.info.task
    assert sorted(other.info.splits) == sorted(one.info.splits)
    for split in one.info.splits:
        for before, after in zip(in_order(one, split), in_order(other, split), strict=True):
            for key in keys:
                if key in ("boxes", "keypoints", "area"):
                    np.testing.assert_allclose(after[key], before[key], rtol=1e-6, atol=2e-3)
                else:
                    np.testing.assert_array_equal(
                        after[key], before[key], f"{key} of {after['id']}"
                    )
