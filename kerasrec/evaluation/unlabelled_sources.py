"""A model's inputs from a source of `load`, read where they lie and with no need of labels."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from kerasrec import loading
from kerasrec.builders import state_of
from kerasrec.core.errors import KerasrecError, OptionError, listed
from kerasrec.core.paths import Listing
from kerasrec.core.problems import Problem, Unusable
from kerasrec.core.splits import usual_split
from kerasrec.datasets.annotation_files import preview
from kerasrec.datasets.formats.label_studio.source import LabelStudio
from kerasrec.datasets.formats.packed_rows.source import PackedRows
from kerasrec.datasets.recognition import recognise
from kerasrec.datasets.tool_source import ToolSource
from kerasrec.evaluation.originals import source_examples
from kerasrec.evaluation.unlabelled_values import Input, Inputs, Wanted, copied
from kerasrec.features import image_checks
from kerasrec.features.boxes import own_image_id
from kerasrec.features.image_storage import Stored
from kerasrec.features.text_pair import PAIRS
from kerasrec.preparing.source import Source

# Tasks that are yet to be imported into Label Studio have nothing but their data.
_BARE_TASKS = re.compile(r'\[\s*\{\s*("id"\s*:\s*\d+\s*,\s*)?"data"\s*:\s*\{')


def of_split(source: Source, split: str, wanted: Wanted) -> Inputs:
    inputs = _of_examples(source, lambda: source_examples(source, split), wanted)
    inputs.count = getattr(source, "count_hint", lambda _: None)(split)
    inputs.category_ids = getattr(source, "own_class_ids", lambda _: {})(split)
    inputs.files = [path for path in source.watched_files() if path.lower().endswith(".json")]
    return inputs


def of_rows(
    source: PackedRows, split: str | None, wanted: Wanted, id_column: int | str | None
) -> Inputs:
    """Every row of a split of Hugging Face's or of WebDataset's, whatever its label."""
    splits = {usual_split(name) or name: own for name, own in source.every_split().items()}
    if split not in splits and (split or len(splits) > 1):
        raise OptionError(f"{source!r} has the splits {listed(splits)}. Choose one with `split=`.")
    parts, role = splits[split or next(iter(splits))], "image" if wanted.is_image else "text"
    keys, trained = [*wanted.features], wanted.columns.get(role)
    columns = {part: source.input_column(part, role, len(keys), trained) for part in parts}
    inputs = _of_examples(source, lambda: source.inputs(columns, role, keys, id_column), wanted)
    inputs.files = [part.path for part in source.all_parts]
    return inputs


def of_export(
    found: list[str], wanted: Wanted, options: Mapping[str, Any], has_files: bool = False
) -> Inputs | None:
    """What a labelling tool's files hold or name, if that is what these paths are.

    `has_files` says that inputs lie among them as files of their own.
    """
    listing = Listing(found[0])
    try:
        are_tasks = not listing.is_folder and _BARE_TASKS.match(preview(found[0]))
        kind = LabelStudio if are_tasks else recognise(listing, found[0])
    except KerasrecError:
        return None
    if not issubclass(kind, ToolSource):
        return None
    own = {n: options[n] for n in options.keys() & {"images", "image_column", "text_column"}}
    source = state_of(loading.builder(kind.name, path=found, **own)).source
    assert isinstance(source, ToolSource)
    # Beside images, only those that lie inside the tool's files would be missed.
    if has_files and not any(item.is_embedded for item in source.all_parts):
        return None
    source.forget_labels(are_texts=not wanted.is_image)
    held = ["text", "text_pair"] if source.settings().get(PAIRS) else ["text"]
    if [*wanted.features] != (held := held if source.is_text else ["image"]):
        hint = " Choose with `text_column=`." * source.is_text
        raise OptionError(
            f"{source.place} gives {listed(held)}, and the model takes "
            f"{listed(wanted.features)}.{hint}"
        )
    inputs = _of_examples(source, source.inputs, wanted)
    inputs.files = [path for group in source.own_files.values() for path in group]
    return inputs


def _of_examples(
    source: Source, examples: Callable[[], Iterable[dict[str, Any]]], wanted: Wanted
) -> Inputs:
    keys, notices = wanted.features.keys(), list[Problem]()

    def read() -> Iterator[Input]:
        for example in examples():
            value = {key: copied(example[key]) for key in keys & example.keys()}
            if example.get("_exif") == "stored":
                value["image"] = _unturned(value["image"])
            place = example.get("image") if isinstance(example.get("image"), str) else None
            where = place or example.get("_where", "")
            yield Input(example["id"], value, where, own_image_id(example))
        # Only what has cost an input matters here.
        notices[:] = [each for each in source.problems if each.action == "example left out"]
        source.problems = []

    return Inputs(read, notices=lambda: notices)


def _unturned(image: Any) -> Any:
    """A photo's pixels as they lie in its file, on which its source draws boxes."""
    try:
        return Stored.of(image_checks.open_picture(image)).pixels(None)
    except Unusable:
        return image
