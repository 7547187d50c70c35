"""The results of the commands, for a terminal. Nothing here is ever read as markup."""

import json
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from kerasrec.core import slashed
from kerasrec.core.errors import printable
from kerasrec.viewing.wording import counted, one_line

if TYPE_CHECKING:
    from kerasrec.viewing.checking import Findings
    from kerasrec.viewing.overview import Overview

_MOST_CLASSES, _MOST_FILES = 40, 10


def as_json(value: Any) -> None:
    # Escaped to ASCII, so it is the same under any encoding and holds no control character.
    print(json.dumps(value, indent=2, default=str))


def lines(text: str) -> None:
    print(printable(text))


def line(text: str) -> None:
    print(one_line(text))


def sources(found: list[dict[str, str]]) -> None:
    _table([["name", "kind", "about"], *([*each.values()] for each in found)], numbers=())
    print("A path, or a name in the TFDS catalogue, is a source too.")


def prepared(facts: "Overview") -> None:
    line(facts.headline)
    line(", ".join(f"{name}: {each.num_examples:,}" for name, each in facts.info.splits.items()))
    line(f"Stored in {facts.info.path}")


def overview(facts: "Overview") -> None:
    from kerasrec.preparing.policy import summary

    line(facts.headline)
    for sentence in facts.info.how_read:
        line(sentence)
    columns = range(1, len(facts.info.splits) + 1)
    _table(facts.split_table(), columns)
    for heading, names, counts in facts.class_tables():
        rows = [[name, *map("{:,}".format, row)] for name, row in zip(names, counts, strict=True)]
        _table([heading, *rows], columns, _MOST_CLASSES)
    if problems := facts.info.problems:
        lines(f"{counted(len(problems), 'problem')}: {summary(problems)}")
        print("`kerasrec check` lists them all.")
    else:
        print("No problems.")
    line(f"Stored in {facts.info.path}")


def findings(found: "Findings") -> None:
    for each in (*found.problems, *found.store_faults):
        line(str(each))
    if found.refusal:
        # The lines after the first repeat problems that are listed above.
        reason = found.refusal.partition("\n")[0] if found.problems else found.refusal
        lines(f"`load` would stop: {reason}")
    verdict = counted(len(found.problems), "problem") if found.problems else "No problems"
    if found.store_faults:
        print(f"{verdict} listed; the store has {counted(len(found.store_faults), 'fault')}.")
    elif found.num_examples:
        print(f"{verdict}. The checksums of {counted(found.num_examples, 'record')} are right.")
    elif found.problems:
        print(f"{verdict}. Nothing could be stored.")


def records(found: dict[str, Any]) -> None:
    total = found["num_records"]
    print(
        f"{counted(total, found['message'] + ' record')} in {counted(len(found['files']), 'file')}"
    )
    rows = [[f["path"], f["compression"] or "none", f"{f['records']:,}"] for f in found["files"]]
    _table([["file", "compression", "records"], *rows], [2], _MOST_FILES)
    rows = [[key, each["type"], f"{each['records']:,}"] for key, each in found["schema"].items()]
    _table([["feature", "type", "in records"], *rows], [2])
    for number, record in enumerate(found["sample"]):
        print(f"Record {number}")
        for key, values in record.items():
            line(f"  {key}: {json.dumps(values, ensure_ascii=False)}")
        print()
    for fault in found["faults"]:
        line(fault)
    if found["why_not_load"]:
        lines(f"`load` cannot open this as it is: {found['why_not_load']}")
    line(f"Open it with: {found['call']}")


def stores(found: dict[str, Any]) -> None:
    from rich.filesize import decimal

    for each in found["removed"]:
        line(f"Removed {each['path']} ({each['state']}, {decimal(each['num_bytes'])})")
    for path in found["left"]:
        line(f"Left {path}, which kerasrec did not write")
    entries, copies, caches = found["stores"], found["copies"], found["decoded"]
    rows = [
        [
            slashed.relpath(each["path"], found["data_dir"]),
            decimal(each["num_bytes"]),
            time.strftime("%Y-%m-%d", time.localtime(each["modified"])),
            each["state"],
            "".join(each["sources"][:1]) + (" ..." if len(each["sources"]) > 1 else ""),
        ]
        for each in [*entries, *copies]
    ]
    for title, own in (("store", rows[: len(entries)]), ("copy", rows[len(entries) :])):
        if own:
            _table([[title, "size", "made", "state", "source"], *own], [1])
    if caches:
        heading = ["persistent cache", "size", "used", "state", "store", "after steps"]
        _table([heading, *(_cache_row(each, found["data_dir"]) for each in caches)], [1])
    size = decimal(sum(each["num_bytes"] for each in entries))
    line(f"{counted(len(entries), 'store')}, {size}, in {found['data_dir']}")
    if copies:
        size = decimal(sum(each["num_bytes"] for each in copies))
        line(f"{len(copies):,} unpacked or downloaded, {size}")
    if caches:
        size = decimal(sum(each["num_bytes"] for each in caches))
        remedy = "`kerasrec cache --clear-decoded` removes those not in use"
        line(f"{counted(len(caches), 'persistent cache')} of decoded images, {size}: {remedy}.")
    if stale := [each["num_bytes"] for each in [*entries, *copies, *caches] if each["stale"]]:
        print(
            f"{len(stale):,} stale, {decimal(sum(stale))}: `kerasrec cache --clean` removes them."
        )


def _cache_row(cache: dict[str, Any], root: str) -> list[str]:
    from rich.filesize import decimal

    return [
        slashed.relpath(cache["path"], root),
        decimal(cache["num_bytes"]),
        time.strftime("%Y-%m-%d", time.localtime(cache["modified"])),
        cache["state"],
        " + ".join(store.removeprefix(f"{root}/") for store in cache["stores"]),
        ", ".join(cache["steps"]),
    ]


def _table(rows: Sequence[Sequence[str]], numbers: Sequence[int], most: int | None = None) -> None:
    """The first row is the heading, and the columns in `numbers` are set to the right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    heading, *body = rows
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for position, title in enumerate(heading):
        justify: Any = "right" if position in numbers else "left"
        table.add_column(Text(one_line(title)), justify=justify, overflow="fold")
    for row in body[:most]:
        table.add_row(*(Text(one_line(cell)) for cell in row))
    console = Console()
    # Only a terminal has a width; in a pipe, a row stays on one line.
    console.width = console.width if console.is_terminal else 1000
    console.print(table, new_line_start=True)
    if most and len(body) > most:
        print(f"and {len(body) - most:,} more, which --json lists")
    print()
