"""Which format a bare path holds."""

import os
from collections import Counter

from kerasrec.core import archives
from kerasrec.core.errors import OptionError, ambiguous, listed, load_line
from kerasrec.core.paths import Listing, PathOption, is_documentation
from kerasrec.core.signatures import has_image_suffix
from kerasrec.datasets import tasks, unsupported
from kerasrec.datasets.catalogue import built_in_sources
from kerasrec.datasets.file_source import FileSource

_SAMPLE = 16


def recognise(listing: Listing, given: PathOption, task: str | None = None) -> type[FileSource]:
    """The one format that is surest of this listing, which is the first that `given` names."""
    formats = {n: each for n, each in built_in_sources().items() if issubclass(each, FileSource)}
    able = [name for name, each in formats.items() if task and tasks.is_among(task, each.tasks)]
    scores = {
        name: each.recognise_as_asked(listing) if name in able else each.recognise(listing)
        for name, each in formats.items()
    }
    asked = {"task": task} if task else {}
    if task:
        scores = _for_task(task, scores, formats, listing, given)
    highest = max(scores.values(), default=0)
    best = [name for name, score in scores.items() if score and score == highest]
    readings = {f"To read it as {name}": load_line(name, path=given, **asked) for name in best}
    # A format that fits only for want of better must not hide what the data really is.
    seems = _other_annotations(listing, alone=highest >= 2) if highest < 3 else None
    if seems:
        others = {k: line for k, line in readings.items() if "folder" in k}
        raise ambiguous(f"{listing.path} fits no known layout. It {seems}", others)
    if len(best) == 1:
        return formats[best[0]]
    if best:
        seen = f"{listing.path} fits several layouts: {listed(best)}. {_seen(listing)}"
        raise ambiguous(seen, readings)
    raise OptionError(
        f"{listing.path} fits no known layout. {_seen(listing)} Point at the dataset's own file or "
        f"folder, or name its builder, as in load(NAME, path=...), from: {', '.join(formats)}."
    )


def is_read_packed(tar: str) -> bool:
    """Whether a format that reads tars as they are knows this one."""
    formats = (each for each in built_in_sources().values() if issubclass(each, FileSource))
    return any(each.reads_tars and each.recognise(Listing(tar)) >= 2 for each in formats)


def _for_task(
    task: str,
    scores: dict[str, float],
    formats: dict[str, type[FileSource]],
    listing: Listing,
    given: PathOption,
) -> dict[str, float]:
    """The scores of the formats that can give this task. Raises if the data is for another."""
    able = {n: score for n, score in scores.items() if tasks.is_among(task, formats[n].tasks)}
    highest, own = max(scores.values()), max(able.values(), default=0)
    # Any JSON file passes for a table, for want of better.
    weak = [n for n, score in able.items() if score == own and not formats[n].guesses_labels]
    if highest > own and (not own or (highest >= 3 and own < 2 and weak)):
        name = max(scores, key=scores.__getitem__)
        held = tasks.described(formats[name].tasks)
        readings = {"To read it as it is": load_line(given)}
        if task == "segmentation":
            readings["To name the folders"] = load_line(given, images="FOLDER", masks="FOLDER")
        raise ambiguous(
            f"task={task!r} does not fit {listing.path}. It has the layout of {name}, which is "
            f"for {held}.",
            readings,
        )
    return able


def _other_annotations(listing: Listing, alone: bool) -> str | None:
    """Says so if much of what is no image is from a tool that no format reads.

    With `alone`, there must be no other file that a table could be.
    """
    names = listing.with_suffix(*unsupported.SUFFIXES)
    sample = names[:: len(names) // _SAMPLE + 1]
    tools = {name: tool for name in sample if (tool := unsupported.tool_of(listing.full(name)))}
    if not tools:
        return None
    count = sum(not (has_image_suffix(n) or is_documentation(n)) for n in listing.names)
    if 3 * len(names) * len(tools) / len(sample) < count:
        return None
    if alone and (
        len(names) < count or any(n not in tools and n.endswith(".json") for n in sample)
    ):
        return None
    tool = Counter(tools.values()).most_common(1)[0][0]
    return (
        f"seems to hold annotations from {tool}, such as {listed(tools, 2)}. {unsupported.REMEDY}"
    )


def _seen(listing: Listing) -> str:
    if not listing.is_folder:
        if listing.path.lower().endswith((".7z", ".rar", ".zst")):
            return "It is an archive, but no zip or tar that kerasrec opens: unpack it first."
        return "It is a single file."
    if not listing.names:
        return "It holds no files."
    suffixes = Counter(os.path.splitext(name)[1].lower() or "no suffix" for name in listing.names)
    kinds = ", ".join(f"{count:,} {suffix}" for suffix, count in suffixes.most_common(6))
    top = dict.fromkeys("".join(name.partition("/")[:2]) for name in listing.names)
    seen = f"Its files are {kinds}; at the top are {listed(top, 8)}."
    if packed := listing.with_suffix(*archives.SUFFIXES):
        line = load_line(listing.full(packed[0]))
        return f"{seen} An archive among other files is opened only by name, as in {line}."
    return seen
