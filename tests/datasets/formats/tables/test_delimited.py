import csv
import gzip
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kerasrec
from kerasrec.core.errors import DataError, OptionError
from kerasrec.datasets.formats.tables import table
from tests.datasets.formats.tables.support import ROWS, joined, read, write, written

HEADER = ("text", "label")
CLEAN = written([HEADER, *ROWS])
HARD = [
    ('He said "hi", twice', "good"),
    ('"Quoted" at the start', "bad"),
    ("two\nlines", "good"),
    ("a blank\n\nline, a\ttab; a|bar", "bad"),
    ("null", "NA"),
    ("NA", "good"),
    (" form\x0cfeed and\u2028more ", "bad"),
    ("007", "good"),
]
FLIPPED = [row[::-1] for row in ROWS]
SAVED = {
    "byte-order mark": "\ufeff" + CLEAN,
    "mark before a quote": "\ufeff" + written([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "CRCRLF": CLEAN.replace("\n", "\r\r\n"),
    "no last line break": CLEAN.rstrip(),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "spaces but before quotes": CLEAN.replace(",", ", ").replace(", good", ',"good"'),
    "Excel's hint": "sep=;\n" + joined(ROWS, ";"),
    "empty rows": "\n,\n" + CLEAN.replace("good\n", "good\n\n,\n  \n"),
    "titles": "Reviews of 2024\n\n" + CLEAN,
    "padded titles": "Reviews,\n,\n" + CLEAN,
    "notes as wide as the table": "Exported, by Ann\nRows:,12\n" + CLEAN,
    "comments": "# made by a tool, v2\n" + CLEAN,
    "empty columns": CLEAN.replace("\n", ",,,\n"),
    "no header": written(ROWS),
    "no header, label first": written(FLIPPED),
    "no header, all quoted": written(ROWS, quoting=csv.QUOTE_ALL, delimiter="\t"),
    "no header, ids": written((100 + n, *row) for n, row in enumerate(ROWS)),
    "pandas index": written([("", *HEADER), *((n, *row) for n, row in enumerate(ROWS))]),
    "pandas numbers": written([(0, 1), *ROWS]),
    "R": '"text"\t"label"\n'
    + "".join(f'"{n}"\t"{t}"\t"{x}"\n' for n, (t, x) in enumerate(ROWS, 1)),
    "other names": written([("v1", "v2"), *FLIPPED]),
    "shouted names": written([(" Review Text", "SENTIMENT "), *ROWS]),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_table_reads_alike_however_it_was_saved(tmp_path, way):
    assert read(write(tmp_path / "a.csv", SAVED[way])) == (ROWS, [])


@pytest.mark.parametrize("separator", ",\t;|")
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("header", [[], [HEADER]])
def test_real_quoting_gives_exact_texts(tmp_path, separator, ending, header):
    text = written([*header, *ROWS, *HARD], delimiter=separator, lineterminator=ending)
    assert read(write(tmp_path / "a.txt", text)) == (ROWS + HARD, [])


@settings(derandomize=True, max_examples=80, deadline=None, database=None)
@given(
    st.lists(st.text('ab ,\t;"\n', min_size=1).filter(str.strip), min_size=1, max_size=6),
    st.sampled_from(",\t;"),
    st.booleans(),
)
def test_what_a_csv_writer_wrote_is_read_exactly_or_reported(
    tmp_path_factory, texts, separator, is_label_first
):
    rows = [*ROWS[:4], *((text, "good") for text in texts)]
    step = -1 if is_label_first else 1
    text = written([row[::step] for row in [HEADER, *rows]], delimiter=separator)
    pairs, problems = read(write(tmp_path_factory.mktemp("table") / "a.csv", text))
    assert pairs == rows or problems


@pytest.mark.parametrize(
    "texts",
    [
        ['"Opens only', "plain one", 'closes only"', 'a 5" nail'],
        ['"Wholly quoted"'],
        ['"Quoted" and more', '"Wholly, quoted"'],
        ["a lone\rreturn"],
    ],
)
def test_quotes_in_a_joined_tsv_are_text(tmp_path, texts):
    rows = [*ROWS, *((text, "good") for text in texts)]
    assert read(write(tmp_path / "a.tsv", joined(row[::-1] for row in rows))) == (rows, [])


def test_excel_quotes_commas_in_a_tsv(tmp_path):
    path = write(tmp_path / "a.txt", joined(ROWS) + '"one, two"\tbad\n')
    assert read(path) == ([*ROWS, ("one, two", "bad")], [])
    assert read(path, quoting=False)[0][-1] == ('"one, two"', "bad")


def test_quoting_that_starts_late_and_crosses_blocks(tmp_path):
    rows = ROWS * 400 + HARD * 1500
    assert read(write(tmp_path / "a.tsv", written(rows, delimiter="\t"))) == (rows, [])


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("later", ["no further quote", 'six feet 2"', '"really, quoted"'])
def test_a_stray_quote_swallows_no_row(tmp_path, step, later):
    rows = [*ROWS[:3], ('"stray start', "bad"), *ROWS[3:], (later, "good"), *ROWS]
    path = write(tmp_path / "a.csv", joined([row[::step] for row in [HEADER, *rows]], ","))
    expected = [(text.strip('"') if "," in text else text, label) for text, label in rows]
    assert read(path) == (expected, [("a.csv:5", "stray quote", "repaired")])


def test_a_cell_whose_lines_look_like_rows_is_reported_until_confirmed(tmp_path):
    rows = [*ROWS, *HARD, ("first\nbad,second", "good")]
    path = write(tmp_path / "a.csv", written(row[::-1] for row in rows))
    assert read(path) == (rows, [("a.csv:24", "rows inside quotes", "kept")])
    assert read(path, quoting=True) == (rows, [])


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("nice, really,good", "wrong number of cells"),
        ("no label here", "wrong number of cells"),
        ('"said "hi", then left",good', "stray quote"),
    ],
)
def test_a_row_that_would_shift_is_left_out(tmp_path, line, kind):
    path = write(tmp_path / "a.csv", f"{CLEAN}{line}\n{written(ROWS)}")
    assert read(path) == (ROWS * 2, [("a.csv:14", kind, "example left out")])


def test_an_empty_last_cell_does_not_hide_a_shift(tmp_path):
    text = written([(*HEADER, "note"), *((*row, "") for row in ROWS)])
    path = write(tmp_path / "a.csv", text + "nice, really,good,\nshort row,bad\n")
    problem = ("a.csv:14", "wrong number of cells", "example left out")
    assert read(path) == ([*ROWS, ("short row", "bad")], [problem])


def test_mostly_unquoted_commas_stop_the_load(tmp_path):
    path = write(tmp_path / "a.csv", "label,text\n" + "good,yes, it is\nbad,no, not\n" * 6)
    with pytest.raises(DataError, match=r"a\.csv:2: .* has 3 cells.* Put quotes"):
        kerasrec.builder(path).prepare()


def test_a_repeated_header_is_no_example(tmp_path):
    problem = ("a.csv:14", "repeated header", "repaired")
    assert read(write(tmp_path / "a.csv", CLEAN + "\ufeff" + CLEAN)) == (ROWS * 2, [problem])


@pytest.mark.parametrize("first", [("text", "good"), ("message", "bad"), ("ok", "bad")])
def test_a_first_row_that_sounds_like_a_header_is_data(tmp_path, first):
    assert read(write(tmp_path / "a.tsv", joined([first, *ROWS]))) == ([first, *ROWS], [])


def test_an_unfamiliar_first_row_is_never_settled_in_silence(tmp_path):
    doubt = [("a.csv:1", "unsure of header", "kept")]
    path = write(tmp_path / "a.csv", written([("Viesti", "Luokka"), *ROWS]))
    assert read(path) == (ROWS, doubt)
    assert read(path, header=True) == read(path, text_column="Viesti") == (ROWS, [])
    rows = [("the only one of its class", "rare"), *ROWS]
    assert read(write(path, written(rows))) == (rows, doubt)
    with pytest.raises(OptionError, match="header=True or header=False"):
        read(write(path, "apple,fruit\nleek,vegetable\ncod,fish\n"))
    assert read(path, header=False, text_column=0)[0][0] == ("apple", "fruit")


def test_words_above_numbers_are_a_header(tmp_path):
    path = write(tmp_path / "a.csv", "Viesti,Luokka\nhyvä juttu,1\nhuono juttu,0\n")
    assert read(path) == ([("hyvä juttu", "1"), ("huono juttu", "0")], [])


def test_ids_are_lines_of_the_file(tmp_path):
    path = write(tmp_path / "a.csv", 'Title\ntext,label\n"a\nb",x\n\nc,y\n')
    assert [e["id"] for e in kerasrec.builder(path).generate("train")] == ["a.csv:3", "a.csv:6"]


def test_very_long_cells_leave_the_csv_limit_alone(tmp_path):
    limit, rows = csv.field_size_limit(), [("long, " * 100_000, "good"), *ROWS]
    assert read(write(tmp_path / "a.csv", written([HEADER, *rows]))) == (rows, [])
    assert csv.field_size_limit() == limit


def test_a_line_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "LONGEST_ROW", 1000)
    with pytest.raises(DataError, match="limit of 1,000 characters"):
        read(write(tmp_path / "a.csv", CLEAN + "x" * 100_000))


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 6002), ("utf-16-le", 1)])
def test_a_wrong_encoding_names_the_line_and_the_option(tmp_path, encoding, line):
    rows = [*ROWS * 500, ("café crème", "good")]
    path = write(tmp_path / "a.csv", written([HEADER, *rows]).encode(encoding))
    with pytest.raises(DataError, match=rf"a\.csv, line {line}, .*encoding="):
        read(path)
    assert read(path, encoding=encoding) == (rows, [])


def test_a_wrong_encoding_names_the_line_where_returns_end_lines(tmp_path):
    rows = [*ROWS * 500, ("étude in two parts", "good")]
    text = written([HEADER, *rows], lineterminator="\r")
    path = write(tmp_path / "a.csv", text.encode("mac_roman"))
    with pytest.raises(DataError, match=r"a\.csv, line 6002, .*encoding=.*workbook"):
        read(path)
    assert read(path, encoding="mac_roman") == (rows, [])


def test_a_given_separator_and_gzip(tmp_path):
    path = write(tmp_path / "a.txt.gz", gzip.compress(joined(ROWS, "_!_").encode()))
    with pytest.raises(DataError, match=r"only one column.*separator="):
        read(path)
    assert read(path, separator="_!_") == (ROWS, [])
    with pytest.raises(DataError, match="cannot be read"):
        read(write(path, path.read_bytes()[:-20]))


def test_memory_does_not_grow_with_the_table(tmp_path):
    path = write(tmp_path / "a.csv", CLEAN + written([("word " * 200, "good")]) * 20_000)
    examples = kerasrec.builder(path).generate("train")
    tracemalloc.start()
    try:
        assert sum(1 for _ in examples) == 20_012
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 5
    finally:
        tracemalloc.stop()


def test_a_title_with_no_header_below_it_is_reported(tmp_path):
    path = write(tmp_path / "a.tsv", "My reviews\t\n\t\n" + joined(FLIPPED))
    assert read(path) == (ROWS, [("a.tsv:1", "title row", "kept")])


@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize("line", ['she said "so", and left it there\n', "a line of it,\n"])
def test_documents_longer_than_a_block(tmp_path, separator, line):
    rows = [(f"number {n}\n{line * 15_000}the end", "ab"[n % 2]) for n in range(3)]
    path = write(tmp_path / "a.csv", written([("text", "label"), *rows], delimiter=separator))
    assert read(path) == (rows, [])


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_excels_unicode_text_needs_no_option(tmp_path, encoding):
    # In UTF-16 these letters hold the bytes of a tab, a line feed and a carriage return.
    rows = [(f"不不不不不三上 {text}", label) for text, label in ROWS]
    content = "\ufeff" + written([("文本", "标签"), *rows], delimiter="\t", lineterminator="\r\n")
    path = write(tmp_path / "a.txt", content.encode(encoding))
    assert read(path) == read(tmp_path) == (rows, [])


@pytest.mark.parametrize("hint", ["sep=^\r\n", '"sep=^"\n', "\ufeffSEP=^\n"])
def test_excels_first_line_names_the_separator(tmp_path, hint):
    rows = [(f"one, {text}", label) for text, label in ROWS]
    assert read(write(tmp_path / "a.csv", hint + joined(rows, "^"))) == (rows, [])
