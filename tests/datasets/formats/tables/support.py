"""Writes small tables, and reads them back without storing them."""

import csv
import io
import re
import types

import numpy as np
import pytest
from PIL import Image

import kerasrec
from kerasrec.builders import state_of

ROWS = [(f"this is text number {n} of many", ("bad", "good")[n % 2]) for n in range(12)]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def written(rows, **dialect):
    """The rows as pandas, or with CRLF Excel, saves them."""
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def workbook(path, edit=None, **sheets):
    """Saves the rows of each sheet. `edit` is first given the first sheet."""
    import openpyxl

    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if edit:
        edit(book.worksheets[0])
    path.parent.mkdir(parents=True, exist_ok=True)
    book.save(path)
    return path


def joined(rows, separator="\t"):
    return "".join(separator.join(row) + "\n" for row in rows)


def read(source, split="train", **options):
    """The (text, label) pairs, and the (file and line, kind, action) of each problem."""
    builder = kerasrec.builder(source, **options)
    pairs = [(each["text"], each["label"]) for each in builder.generate(split)]
    return pairs, reported(builder)


def reported(builder):
    return places(state_of(builder).source.problems)


def places(problems):
    return [(each.where.rpartition("/")[2], each.kind, each.action) for each in problems]


def picture(path, shade, size=(40, 30)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.full((size[1], size[0], 3), shade, np.uint8)).save(path)


def table_of(path, count=12, **columns):
    """Writes a table whose columns are lists that repeat, or patterns with {n} for the row."""

    def cell(column, n):
        return column.format(n=n) if isinstance(column, str) else column[n % len(column)]

    rows = [[cell(column, n) for column in columns.values()] for n in range(count)]
    return write(path, written([list(columns), *rows]))


def offered(source, match, **options):
    """Expects a question, and returns the builder that each of its lines makes when pasted."""
    with pytest.raises(kerasrec.OptionError, match=match) as caught:
        kerasrec.builder(source, **options).prepare()
    names = {"kerasrec": types.SimpleNamespace(load=kerasrec.builder)}
    lines = re.findall(r"^ +(kerasrec\.load\(.*)$", str(caught.value), re.MULTILINE)
    builders = [eval(line, names) for line in lines]
    for builder in builders:
        builder.prepare()
    return builders


def sizes(builder):
    return {name: split.num_examples for name, split in builder.info.splits.items()}


def kinds(builder):
    return [each.kind for each in builder.info.problems]


def tags(builder, split="train"):
    names = builder.info.class_names
    return [{names[n] for n in each["labels"]} for each in builder.examples(split)]


def values(builder, split="train"):
    return [np.round(each["value"].astype(float), 3).tolist() for each in builder.examples(split)]


def labels(builder, split="train"):
    return [builder.info.class_names[each["label"]] for each in builder.examples(split)]
