"""`kerasrec.show`: examples exactly as the model gets them."""

import os
from typing import Any

import numpy as np
from PIL import Image

from kerasrec.core.errors import OptionError, brief, listed
from kerasrec.features.sample import Sample
from kerasrec.interop.tracebacks import public_entry
from kerasrec.loading import builder_and_options
from kerasrec.pipeline.batching import Pipeline
from kerasrec.viewing import drawing
from kerasrec.viewing.outputs import output_path, writing
from kerasrec.viewing.samples import first_rows, samples_of
from kerasrec.viewing.texts import Texts

MOST_EXAMPLES = 256


@public_entry
def show(
    source: Any,
    split: str | None = None,
    *,
    count: int = 16,
    output: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Image.Image | Texts:
    """Returns the first examples as the model gets them, in a form that a notebook displays.

    Images come as one Pillow image, after augmentation, with class names, boxes, and masks if
    `extra_fields` asks for them. Texts come with their tokens, and `print` shows them too. Each
    example is named by its id.

    Args:
        source: Whatever `load` takes, or a dataset that it returned. Like any pass over that
            dataset, this uses up one of its epochs.
        split: A name or a slice.
        count: How many examples, from 1 to 256.
        output: A file to save as well: .png, .jpg or .webp for images, .txt or .html for texts.
        **options: As for `load`.

    Returns:
        A Pillow image or, for data with no image, an object that prints as lines.

    Example:
        ```python
        kerasrec.show("shapes_detection", count=4, output="grid.png")
        ```
    """
    from kerasrec.pipeline.datasets import pipeline_of

    if type(count) is not int or not 0 < count <= MOST_EXAMPLES:
        raise OptionError(f"`count` is from 1 to {MOST_EXAMPLES}. Received: {brief(count)}.")
    dataset = _dataset(source, options if split is None else {**options, "split": split})
    pipeline = pipeline_of(dataset)
    if pipeline is None:
        raise OptionError(
            "`show` needs a dataset just as `load` returned it, since after `map`, `take` and the "
            "like its class names and box format are unknown. Pass that one, or its source."
        )
    is_text = not pipeline.reader.has_image
    suffixes = (".txt", ".html") if is_text else (".png", ".jpg", ".jpeg", ".webp")
    path = None if output is None else output_path(output, *suffixes)
    rows, numbers = first_rows(pipeline, count)
    if not rows:
        raise OptionError("This dataset has no batch. Lower `batch_size`, or keep the remainder.")
    samples = samples_of(pipeline.loader, rows, numbers)
    shown = Texts(samples) if is_text else drawing.grid(samples, _title(pipeline, rows, samples))
    if path:
        with writing(path):
            if isinstance(shown, Image.Image):
                shown.save(path)
            elif path.suffix.lower() == ".html":
                path.write_text(
                    f'<!doctype html><meta charset="utf-8">{shown._repr_html_()}', "utf-8"
                )
            else:
                path.write_text(f"{shown}\n", "utf-8")
    return shown


def _dataset(source: Any, options: dict[str, Any]) -> Any:
    if hasattr(source, "element_spec"):
        if options:
            raise OptionError(f"This dataset is already made, so {listed(options)} cannot apply.")
        return source
    is_several = isinstance(source, list | tuple) and any(
        hasattr(s, "element_spec") for s in source
    )
    if is_several or isinstance(options.get("split"), list | tuple):
        raise OptionError("`show` takes one split at a time. Call it for each.")
    builder, pipeline_options = builder_and_options(source, options)
    found = builder.as_dataset(**{"cache": False, **pipeline_options})
    # A config may ask for a list of splits.
    return found[0] if isinstance(found, list) else found


def _title(pipeline: Pipeline, rows: list[dict[str, Any]], samples: list[Sample]) -> str:
    names, options = samples[0].picture_names, pipeline.options
    images = np.stack([row[names[0]] for row in rows])
    return (
        f"{'Training' if options.training else 'Evaluation'}: {images.dtype} "
        f"{[options.batch_size, *images.shape[1:]]}, values from {images.min():.3g} to "
        f"{images.max():.3g}"
        + ("" if samples[0].boxes is None else f", boxes in {options.bounding_box_format}")
        + (f". Left to right: {', '.join(names)}" if len(names) > 1 else "")
    )
