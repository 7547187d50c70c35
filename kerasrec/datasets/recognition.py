"""Which format a bare path holds."""

import os
from collections import Counter

from kerasrec.core.errors import OptionError, listed
from kerasrec.core.paths import Listing
from kerasrec.datasets.catalogue import built_in_sources
from kerasrec.datasets.file_source import FileSource


def recognise(listing: Listing) -> type[FileSource]:
    """The one format that is surest of this path."""
    formats = {n: each for n, each in built_in_sources().items() if issubclass(each, FileSource)}
    scores = {name: each.recognise(listing) for name, each in formats.items()}
    best = [name for name, score in scores.items() if score and score == max(scores.values())]
    if len(best) == 1:
        return formats[best[0]]
    if best:
        raise OptionError(
            f"{listing.path} fits several layouts: {listed(best)}. {_seen(listing)} Name the one "
            f"you mean, as in load({best[0]!r}, path={listing.path!r})."
        )
    raise OptionError(
        f"{listing.path} fits no known layout. {_seen(listing)} Point at the dataset's own file or "
        f"folder, or name its builder, as in load(NAME, path=...), from: {', '.join(formats)}."
    )


def _seen(listing: Listing) -> str:
    if not listing.is_folder:
        is_archive = listing.path.lower().endswith(
            (".zip", ".tar", ".tgz", ".tar.gz", ".7z", ".rar")
        )
        return "It is an archive: unpack it first." if is_archive else "It is a single file."
    if not listing.names:
        return "It holds no files."
    suffixes = Counter(os.path.splitext(name)[1].lower() or "no suffix" for name in listing.names)
    kinds = ", ".join(f"{count:,} {suffix}" for suffix, count in suffixes.most_common(6))
    top = dict.fromkeys("".join(name.partition("/")[:2]) for name in listing.names)
    return f"Its files are {kinds}; at the top are {listed(top, 8)}."
