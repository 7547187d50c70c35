"""What a page calls a dataset."""

import re
from collections.abc import Iterable
from pathlib import PurePath

from kerasrec.core.splits import split_of
from kerasrec.pipeline.joined_store import JoinedStore
from kerasrec.records.store import Store


def title_of_store(store: Store) -> str:
    """The names of the files or folders that it was made from, or else that of its builder."""
    if isinstance(store, JoinedStore):
        return joined(title_of_store(part.reader.store) for part in store.parts)
    sources = store.manifest.origin.get("sources", {}).values()
    return joined(name_of(path) for group in sources for path in group) or store.manifest.name


def joined(names: Iterable[str]) -> str:
    own = [*dict.fromkeys(names)]
    return f"{own[0]} and {len(own) - 1:,} more" if own[3:] else ", ".join(own)


def name_of(path: str) -> str:
    """The last step of a path that is neither a pattern nor only a split's name."""
    for step in reversed(PurePath(path).parts):
        if not re.search(r"[*?{]", step) and not split_of(step.partition(".")[0], whole=True):
            return step
    return path
