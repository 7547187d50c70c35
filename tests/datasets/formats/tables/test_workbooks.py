import datetime
import re
import zipfile

import pytest
import xlsxwriter

import kerasrec
from kerasrec import DataError, OptionError
from kerasrec.datasets.formats.tables import workbook_file
from tests.datasets.formats.tables.support import (
    ROWS,
    kinds,
    labels,
    offered,
    picture,
    read,
    sizes,
    tags,
    values,
    workbook,
    write,
    written,
)

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")

TABLE = [("text", "label"), *ROWS]
SCORES = [("text", "score"), *((text, n + 0.25) for n, (text, _) in enumerate(ROWS))]


def at(row, sheet="Data"):
    return f"a.xlsx, sheet {sheet!r}, row {row}"


def rewritten(path, change):
    """Changes the XML of the first sheet."""
    with zipfile.ZipFile(path) as old:
        members = {name: old.read(name) for name in old.namelist()}
    members["xl/worksheets/sheet1.xml"] = change(members["xl/worksheets/sheet1.xml"])
    with zipfile.ZipFile(path, "w") as new:
        for name, content in members.items():
            new.writestr(name, content)
    return path


def merge(*ranges):
    return lambda sheet: [sheet.merge_cells(each) for each in ranges]


@pytest.mark.parametrize(
    ("rows", "edit"),
    [
        (TABLE, None),
        (ROWS, None),
        ([["Reviews of 2024"], [], *TABLE], merge("A1:B2")),
        ([["Reviews of 2024"], *TABLE], merge("A1:B1")),
        ([["Reviews"], ["Exported", "today"], [], [], *([None, None, *r] for r in TABLE)], None),
        (
            [
                ["Author", "Ann"],
                ["Nr", "Was sie sagen", "Urteil"],
                *((n, *r) for n, r in enumerate(ROWS)),
            ],
            None,
        ),
        ([["Reviews", None, "v2"], *((*row, "x") for row in TABLE)], merge("A1:B1")),
        ([row for each in TABLE for row in (each, [], [" "])], None),
        ([(text, None, label) for text, label in TABLE], None),
        ([*TABLE[:3], (*TABLE[3], None, "check this"), *TABLE[4:]], None),
        (TABLE, lambda sheet: setattr(sheet["XFD1048576"], "number_format", "0.0")),
    ],
)
def test_reads_like_the_clean_table(tmp_path, rows, edit):
    assert read(workbook(tmp_path / "A.XLSM", edit, Data=rows)) == (ROWS, [])


def test_cells_that_give_no_place(tmp_path):
    path = workbook(tmp_path / "a.xlsx", Data=TABLE)
    assert read(rewritten(path, lambda xml: re.sub(rb' r="\w+"', b"", xml))) == (ROWS, [])


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        ((1.0, 2), ["1", "2"]),
        ((False, True), ["False", "True"]),
        ((datetime.datetime(2024, 1, 31), datetime.date(2024, 2, 1)), ["2024-01-31", "2024-02-01"]),
        (("007", "NA"), ["007", "NA"]),
    ],
)
def test_typed_labels(tmp_path, cells, names):
    rows = [TABLE[0], *((text, cells[n % 2]) for n, (text, _) in enumerate(ROWS))]
    pairs, _ = read(workbook(tmp_path / "a.xlsx", Data=rows))
    assert [label for _, label in pairs] == names * 6


def test_merged_labels_and_headings(tmp_path):
    rows = [TABLE[0], ("First batch",), *ROWS]
    pairs, problems = read(workbook(tmp_path / "a.xlsx", merge("A2:B2", "B3:B5"), Data=rows))
    assert pairs == [ROWS[0], (ROWS[1][0], "bad"), *ROWS[2:]]
    assert problems == [(at(2), "title row", "repaired")]


def test_a_header_of_two_rows(tmp_path):
    rows = [("text", "Topics"), (None, "art", "film", "food")]
    rows += [(text, 1, n % 2, int(n % 3 == 0)) for n, (text, _) in enumerate(ROWS)]
    builder = kerasrec.builder(workbook(tmp_path / "a.xlsx", merge("A1:A2", "B1:D1"), Data=rows))
    assert tags(builder)[:2] == [{"art", "food"}, {"art", "film"}]
    assert next(builder.examples())["id"] == at(3)


def test_an_error_is_no_empty_cell(tmp_path):
    rows = [("text", "art", "film", "food", "note")]
    rows += [[text, 1, n % 2, int(n % 3 == 0)] for n, (text, _) in enumerate(ROWS)]
    rows[2][2], rows[4][3] = "#N/A", "=1+0"
    rows[5].append("#REF!")
    path = workbook(tmp_path / "a.xlsx", Data=rows)
    builder = kerasrec.builder(path, label_column=["art", "film", "food"])
    found = [(each.where, each.kind) for each in builder.info.problems]
    assert found == [
        (f"{tmp_path}/{at(3)}", "error cell"),
        (f"{tmp_path}/{at(5)}", "formula without value"),
    ]
    assert sizes(builder) == {"train": 10}


def formulas(path, is_calculated):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet("Data")
        sheet.write_row(0, 0, TABLE[0])
        for n, (text, _) in enumerate(ROWS, 1):
            sheet.write(n, 0, text)
            sheet.write_formula(n, 1, "=MOD(ROW(),2)", None, (n + 1) % 2 if is_calculated else 0)
    return path


def test_formulas(tmp_path):
    assert labels(kerasrec.builder(formulas(tmp_path / "a.xlsx", True))) == ["0", "1"] * 6
    rows = [(text, "=MOD(ROW(),2)") for text, _ in ROWS]
    for path in (
        formulas(tmp_path / "zeros.xlsx", False),
        workbook(tmp_path / "empty.xlsx", Data=[TABLE[0], *rows]),
        workbook(tmp_path / "unnamed.xlsx", Data=[("text", "parity"), *rows]),
    ):
        with pytest.raises(kerasrec.KerasrecError, match=r"sheet 'Data'.*never calculated"):
            kerasrec.builder(path).prepare()


@pytest.mark.parametrize(
    "total", [("Total", "=SUM(B2:B13)"), (None, "=SUBTOTAL(109,B2:B13)"), ("Average", 5.75)]
)
def test_a_row_of_totals(tmp_path, total):
    path = workbook(tmp_path / "a.xlsx", Data=[*SCORES, [], total])
    builder = kerasrec.builder(path, task="regression")
    assert values(builder) == [score for _, score in SCORES[1:]]
    assert kinds(builder) == ["row of totals"]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1.005", "1.001,25", "2,5"], [1005, 1001.25, 2.5]),
        ([1.005, 950, 1.215], [1.005, 950, 1.215]),
    ],
)
def test_numbers_kept_as_text(tmp_path, cells, numbers):
    rows = [SCORES[0], *((text, cells[n % 3]) for n, (text, _) in enumerate(ROWS))]
    builder = kerasrec.builder(workbook(tmp_path / "a.xlsx", Data=rows), task="regression")
    assert values(builder) == numbers * 4


def test_a_text_that_only_sounds_like_a_total(tmp_path):
    rows = [TABLE[0], *((text, n % 5) for n, (text, _) in enumerate(ROWS)), ("average", 2)]
    assert read(workbook(tmp_path / "a.xlsx", Data=rows))[0][-1] == ("average", "2")


def test_hidden_rows_are_read_and_reported(tmp_path):
    path = workbook(
        tmp_path / "a.xlsx", lambda s: setattr(s.row_dimensions[4], "hidden", True), Data=TABLE
    )
    assert read(path) == (ROWS, [(at(4), "hidden rows", "kept")])


def hide(sheet):
    sheet.sheet_state = "hidden"
    sheet.parent.active = 1


def test_the_only_sheet_with_data(tmp_path):
    notes = [("Column", "Meaning"), ("text", "The review")]
    sheets = {"Old": TABLE[:5], "Empty": [], "README": notes, "Data": TABLE}
    path = workbook(tmp_path / "a.xlsx", hide, **sheets)
    assert read(path) == (ROWS, [])
    assert "Not read: 'Old', 'Empty', 'README'." in " ".join(kerasrec.builder(path).info.how_read)
    assert read(path, sheet="old") == read(path, sheet=0) == (ROWS[:4], [])
    for sheet, message in (("Dtaa", "Did you mean 'Data'"), (4, "has 4"), (True, "sheet's name")):
        with pytest.raises(OptionError, match=message):
            read(path, sheet=sheet)
    with pytest.raises(OptionError, match="no workbook"):
        read(write(tmp_path / "a.csv", written(TABLE)), sheet=0)


def test_sheets_named_for_splits(tmp_path):
    other = [TABLE[0], *((f"another {text}", label) for text, label in ROWS[:4])]
    unlabelled = [("id", "text"), (1, "one more to predict")]
    sheets = {"Training set": TABLE, "val": other, "Test": unlabelled, "Extra": TABLE}
    builder = kerasrec.builder(workbook(tmp_path / "a.xlsx", **sheets))
    assert sizes(builder) == {"train": 12, "validation": 4}
    assert {"sheet not read", "table without labels"} <= {*kinds(builder)}


def test_several_sheets_are_a_question(tmp_path):
    path = workbook(tmp_path / "a.xlsx", Data=TABLE[:9], Test=[TABLE[0], *ROWS[8:]])
    found = [*map(sizes, offered(path, "several sheets with data"))]
    assert found == [{"train": 8}, {"train": 4}, {"train": 8, "test": 4}, {"train": 12}]


def test_a_split_column_and_an_edit(tmp_path):
    rows = [
        ("text", "label", "set"),
        *((*r, "test" if n > 7 else "train") for n, r in enumerate(ROWS)),
    ]
    path = workbook(tmp_path / "a.xlsx", Data=rows)
    assert sizes(kerasrec.builder(path)) == {"train": 8, "test": 4}
    assert sizes(kerasrec.builder(workbook(path, Data=rows[:-1]))) == {"train": 8, "test": 3}


def test_a_later_load_parses_only_the_first_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(workbook_file, "_LONG_SHEET_BYTES", 0)
    monkeypatch.setattr(workbook_file, "_HEAD_ROWS", 8)
    rows = [["Reviews"], ["text", "label"]]
    rows += [[f"this is text number {n}", "ab"[n % 2]] for n in range(30)]
    path = workbook(tmp_path / "a.xlsx", lambda sheet: sheet.merge_cells("A1:B1"), Data=rows)
    assert sizes(kerasrec.builder(path)) == {"train": 30}
    parsed, whole = [], workbook_file.Workbook.sheet
    monkeypatch.setattr(
        workbook_file.Workbook, "sheet", lambda *args: parsed.append(whole(*args)) or parsed[-1]
    )
    assert sizes(kerasrec.builder(path)) == {"train": 30}
    assert [(len(each.rows), each.merged) for each in parsed] == [(8, [((0, 0), (0, 1))])]


def test_a_folder_of_workbooks(tmp_path):
    workbook(tmp_path / "train.xlsx", Data=TABLE[:9])
    workbook(tmp_path / "test.xlsx", Data=[TABLE[0], *ROWS[8:]])
    write(tmp_path / "~$train.xlsx", b"\x05owner")
    write(tmp_path / "notes.txt", "Collected in May\n")
    assert sizes(kerasrec.builder(tmp_path)) == {"train": 8, "test": 4}


def test_images_and_boxes(tmp_path):
    for n in range(6):
        picture(tmp_path / f"images/{n}.png", 40 * n)
    rows = [("file", "label"), *((f"{n}.png", ("cat", "dog")[n % 2]) for n in range(6))]
    workbook(tmp_path / "a.xlsx", Data=rows)
    assert labels(kerasrec.builder(tmp_path)) == ["cat", "dog"] * 3
    rows = [("file", "class", "xmin", "ymin", "xmax", "ymax")]
    rows += [("0.png", "cat", 1, 2, 20, 25), (None, "dog", 5, 5, 30, 20)]
    (example,) = kerasrec.builder(
        workbook(tmp_path / "a.xlsx", merge("A2:A3"), Data=rows)
    ).examples()
    assert example["boxes"].tolist() == [[1, 2, 20, 25], [5, 5, 30, 20]]


@pytest.mark.parametrize("name", ["{label}/{n}.png", "{label}.{n}.png"])
def test_a_stray_workbook_leaves_the_labels_of_images(tmp_path, name):
    names = [name.format(label=("cat", "dog")[n // 6], n=n) for n in range(12)]
    for n, each in enumerate(names):
        picture(tmp_path / each, 20 * n)
    rows = [("file", "label"), *((each, "xy"[n % 2]) for n, each in enumerate(names))]
    workbook(tmp_path / "labels.xlsx", Data=rows)
    builder = kerasrec.builder(tmp_path)
    assert builder.info.class_names == ["cat", "dog"]
    assert "unexplained files" in kinds(builder)


def test_a_stray_workbook_leaves_other_tables(tmp_path):
    write(tmp_path / "reviews.csv", written(TABLE))
    workbook(tmp_path / "test.xlsx", Data=TABLE[:5])
    builder = kerasrec.builder(tmp_path)
    assert (sizes(builder), kinds(builder)) == ({"train": 12}, ["unexplained files"])


def test_beside_class_folders(tmp_path):
    for n in range(8):
        picture(tmp_path / f"train/{('cat', 'dog')[n % 2]}/a{n}.png", 10 * n)
        picture(tmp_path / f"test/b{n}.png", 100 + 10 * n)
    rows = [(f"b{n}.png", ("dog", "cat")[n % 2]) for n in range(8)]
    workbook(tmp_path / "test_labels.xlsx", Data=[["Answers"], [], ("file", "label"), *rows])
    builder = kerasrec.builder(tmp_path)
    assert labels(builder, "test") == ["dog", "cat"] * 4
    assert "workbook read" in kinds(builder)
    held = workbook(tmp_path / "held.xlsx", Data=[["a0.png"], ["a1.png"]])
    builder = kerasrec.builder(tmp_path, split_lists={"validation": held})
    assert sizes(builder) == {"train": 6, "validation": 2, "test": 8}


@pytest.mark.parametrize("repeats", [1, 1_000_000])
def test_open_document(tmp_path, repeats):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = "".join(f"<table:table-row>{(cell * 2).format(*r)}</table:table-row>" for r in TABLE)
    rows = rows.replace(
        "<table:table-row", f'<table:table-row table:number-rows-repeated="{repeats}"'
    )
    rows += '<table:table-row table:number-rows-repeated="1048000">'
    rows += '<table:table-cell table:number-columns-repeated="1024"/></table:table-row>'
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as file:
        file.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        file.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        table = f'<table:table table:name="Data">{rows}</table:table>'
        file.writestr("content.xml", f"<office:spreadsheet>{table}</office:spreadsheet>")
    if repeats == 1:
        assert read(tmp_path / "a.ods") == (ROWS, [])
    else:
        with pytest.raises(DataError, match=r"sheet 'Data', spans .* past the limit"):
            read(tmp_path / "a.ods")


def test_refusals(tmp_path, monkeypatch):
    sound = workbook(tmp_path / "a.xlsx", Data=TABLE)
    far = workbook(tmp_path / "far.xlsx", lambda s: s.cell(1048576, 16384, "x"), Data=TABLE)
    cut = rewritten(workbook(tmp_path / "xml.xlsx", Data=TABLE), lambda xml: xml[:-700])
    locked = b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le")
    for path, message in (
        (far, "1,048,576 rows and 16,384 columns, past the limit"),
        (cut, "not a whole workbook"),
        (write(tmp_path / "cut.xlsx", sound.read_bytes()[:900]), "not a whole workbook"),
        (write(tmp_path / "text.xls", written(TABLE)), "suffix .csv"),
        (write(tmp_path / "locked.xlsx", locked), "encrypted"),
        (workbook(tmp_path / "blank.xlsx", Data=[]), "no rows of data"),
    ):
        with pytest.raises(DataError, match=message):
            kerasrec.builder(path).prepare()
    monkeypatch.setattr(workbook_file, "MOST_BYTES", sound.stat().st_size)
    with pytest.raises(DataError, match="unpacks to"):
        kerasrec.builder(sound).prepare()
