import pytest

import kerasrec
from kerasrec.testing import check_builder
from tests.datasets.formats.class_trees import counts, kinds, warned, write

pytestmark = pytest.mark.filterwarnings("error::kerasrec.DataWarning")


def test_imdb_leaves_out_unsup_and_its_lists(tmp_path):
    names = (
        "README imdb.vocab imdbEr.txt train/urls_pos.txt train/labeledBow.feat train/pos/0_9.txt"
    )
    names += " train/neg/0_3.txt train/unsup/0_0.txt test/pos/0_8.txt test/neg/0_2.txt"
    builder = warned(write(tmp_path, {f"aclImdb/{name}": name for name in names.split()}))
    assert counts(builder) == {"train": {"neg": 1, "pos": 1}, "test": {"neg": 1, "pos": 1}}
    assert kinds(builder) == ["file outside the classes", "unlabelled folder"]


def test_newsgroups_have_no_extensions(tmp_path):
    names = ["train/sci.space/101", "train/rec.autos/102", "test/sci.space/103"]
    builder = kerasrec.builder(write(tmp_path, {f"20news-bydate-{n}": f"Re: {n}" for n in names}))
    assert (builder.name, builder.info.class_names) == ("text_folder", ["rec.autos", "sci.space"])
    assert list(builder.examples("test")) == [
        {"id": f"20news-bydate-{names[2]}", "text": f"Re: {names[2]}", "label": 1}
    ]
    check_builder(builder)


@pytest.mark.parametrize(
    ("saved_as", "encoding"), [("utf-8-sig", "utf-8"), ("latin-1", "latin-1"), ("utf-16", "utf-16")]
)
def test_encodings_and_line_ends(tmp_path, saved_as, encoding):
    write(tmp_path, {"a/1.TXT": "un\r\ncafé".encode(saved_as), "b/2.txt": "null".encode(saved_as)})
    builder = kerasrec.builder(tmp_path, encoding=encoding)
    assert [each["text"] for each in builder.examples()] == ["un\ncafé", "null"]


def test_unusable_files_are_named(tmp_path):
    bad = {"a/2.txt": b"un\ncaf\xe9", "a/3.txt": "hi".encode("utf-16-le"), "b/4.txt": ""}
    builder = warned(write(tmp_path, {"a/1.txt": "one", "b/5.txt": "five", **bad}))
    assert {p.where.removeprefix(f"{tmp_path}/"): p.kind for p in builder.info.problems} == {
        "a/2.txt:2": "wrong encoding",
        "a/3.txt": "wrong encoding",
        "b/4.txt": "empty text",
    }
    with pytest.raises(kerasrec.KerasrecError, match=r"2\.txt:2.*encoding="):
        kerasrec.builder(tmp_path, on_error="raise").prepare()


def test_split_folders_of_tables_are_not_classes(tmp_path):
    rows = "good\tthis one is fine\nbad\tthat one is not\n" * 3
    write(tmp_path, {"train/data.txt": rows, "test/data.txt": rows})
    assert kerasrec.builder(tmp_path).name == "text_table"


def test_numbered_texts_are_examples_whatever_they_are_called(tmp_path):
    for name in ("license/license_1.txt", "citation/citation-2.txt", "citation/README.txt"):
        write(tmp_path, {name: name.encode()})
    found = [each["id"] for each in kerasrec.builder(tmp_path).examples()]
    assert found == ["citation/citation-2.txt", "license/license_1.txt"]


def test_a_list_that_pours_test_into_train_is_reported(tmp_path):
    names = [f"{split}/{label}/1.txt" for split in ("train", "test") for label in "ab"]
    for name in names:
        write(tmp_path, {name: name.encode()})
    builder = kerasrec.builder([tmp_path / "train", tmp_path / "test"])
    with pytest.warns(kerasrec.DataWarning, match="merged splits"):
        assert [each["id"] for each in builder.examples("train")] == names
    assert kerasrec.builder({"train": builder.path}).info.problems == []
