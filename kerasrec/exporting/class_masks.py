"""Writes masks of classes as PNG files, and the names of their ids."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import PIL.Image

from kerasrec.exporting.notes import Notes
from kerasrec.exporting.writer import text_file
from kerasrec.features.feature import Fitted

VOID = 255
# Pascal VOC deals the bits of an id to red, green and blue in turn, from their top bits down.
PALETTE = np.packbits(
    np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], 1, 24, "little").reshape(256, 8, 3), 1
).reshape(256, 3)


def write_mask(path: Path, mask: np.ndarray, feature: Fitted, notes: Notes, coloured: bool) -> None:
    """Ignored pixels get the largest value, as other tools expect."""
    is_wide, ignore_id = len(feature.class_names) > VOID, feature.layout["ignore_id"]
    ids = mask.astype(np.uint16 if is_wide else np.uint8)
    void, is_ignored = 65535 if is_wide else VOID, mask == ignore_id
    ids[is_ignored] = void
    outcome = f"ignored pixels are {void}, in place of {ignore_id}."
    notes.count(ignore_id != void and is_ignored.any(), "mask", outcome)
    outcome = f"16-bit, since there are over {VOID} classes. Load them with ignore_id=-1."
    notes.count(is_wide, "mask", outcome)
    write_ids(path, ids, coloured and not is_wide)


def write_ids(path: Path, ids: np.ndarray, coloured: bool) -> None:
    image = PIL.Image.fromarray(ids)
    if coloured:
        image.putpalette(PALETTE.tobytes())
    image.save(path, "PNG")


def write_names(folder: Path, names: Sequence[str]) -> None:
    with text_file(folder / "id2label.json") as file:
        json.dump(dict(enumerate(names)), file, indent=1)
