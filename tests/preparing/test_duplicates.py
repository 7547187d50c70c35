import json
import shutil
import tarfile

import numpy as np
import pytest

import kerasrec
from benchmarks import copies, duplicates
from kerasrec import DataWarning, features
from kerasrec.records.manifest import manifest_text, read_manifest
from tests.builders import ROOT, Texts
from tests.likeness import essay, photo

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")
FIXTURES = ROOT / "tests" / "fixtures"
SIZE = (160, 120)
BOX = {"boxes": [[5, 5, 40, 40]], "labels": ["cat"]}
MASK = np.eye(*SIZE[::-1], dtype=np.uint8)
IMAGES = [{"image": copies.saved(photo(n), quality=q)} for n, q in ((0, 90), (1, 90), (0, 60))]
TEXTS = [{"text": text} for text in (essay(0), essay(1), essay(0).upper() + "!")]
# Of each task: three inputs of which the last copies the first, a target, and its label.
TASKS = {
    "ImageClassificationBuilder": (IMAGES, {"label": "cat"}, "cat"),
    "ImageMultiLabelBuilder": (IMAGES, {"labels": ["cat", "dog"]}, ["cat", "dog"]),
    "ImageRegressionBuilder": (IMAGES, {"value": 1.5}, 1.5),
    "DetectionBuilder": (IMAGES, BOX, ["cat"]),
    "SegmentationBuilder": (IMAGES, {"mask": MASK}, ["0", "1"]),
    "TextClassificationBuilder": (TEXTS, {"label": "cat"}, "cat"),
    "TextMultiLabelBuilder": (TEXTS, {"labels": []}, []),
    "TextRegressionBuilder": (TEXTS, {"value": [1, 2]}, [1, 2]),
}


def builder_of(base, rows, folder, members=(), **options):
    members = {"splits": [*rows], "generate": lambda self, split: rows[split], **dict(members)}
    return type("Rows", (base,), members)(data_dir=folder, **options)


def without_tables(builder, folder):
    """Its store as an earlier release would have written it."""
    shutil.copytree(builder.info.path, folder)
    manifest = read_manifest(str(folder))
    manifest.assets = {n: each for n, each in manifest.assets.items() if ".side." not in n}
    (folder / "kerasrec.json").write_text(manifest_text(manifest))
    return kerasrec.builder(folder)


def cases(builder):
    return [(each.kind, each.where) for each in builder.info.problems if "near" in each.kind]


@pytest.mark.parametrize("task", TASKS)
def test_every_task_reports_a_near_leak_and_keeps_it(task, tmp_path):
    inputs, target, label = TASKS[task]
    rows = [each | target for each in inputs]
    if not label:
        rows[1]["labels"] = ["cat"]
    splits = {"train": rows[:2], "test": rows[2:]}
    builder = builder_of(getattr(kerasrec, task), splits, tmp_path, on_error="raise")
    with pytest.warns(DataWarning, match="test example is a near duplicate of train/0 in train"):
        assert [each.num_examples for each in builder.info.splits.values()] == [2, 1]
    assert cases(builder) == [("near leak", "test/0")]
    group = {"ids": ["train/0", "test/0"], "splits": [*splits], "labels": [label] * 2}
    assert builder.duplicates() == [group | {"exact": False}]
    assert without_tables(builder, tmp_path / "old").duplicates() == builder.duplicates()


def test_repeats_are_no_problem_unless_their_labels_conflict():
    texts = ["Good day", "See you", "Call me", "Good day", "see you!", "CALL ME", "Other"]
    builder = Texts(rows=[*zip(texts, "aaaaabb", strict=True)])
    assert cases(builder) == [("near conflict", "train/5")]
    groups = builder.duplicates()
    assert [(each.ids, each.labels, each.exact) for each in groups] == [
        (["train/0", "train/3"], ["a", "a"], True),
        (["train/1", "train/4"], ["a", "a"], False),
        (["train/2", "train/5"], ["a", "b"], False),
    ]
    assert json.loads(json.dumps(groups)) == groups


@pytest.mark.parametrize("tokenizer", ["word", "char"])
def test_both_texts_of_a_pair_must_match(tokenizer, tmp_path):
    pairs = [("Is it on", "It is"), ("Is it on", "It is not"), ("IS IT ON?", "it is.")]
    rows = {"train": [{"text": one, "text_pair": other, "label": "a"} for one, other in pairs]}
    base = kerasrec.TextClassificationBuilder
    builder = builder_of(base, rows, tmp_path, tokenizer=tokenizer)
    for each in (builder, without_tables(builder, tmp_path / "old")):
        assert [group.ids for group in each.duplicates()] == [["train/0", "train/2"]]


def test_all_the_inputs_of_an_example_must_match(tmp_path):
    inputs = {"image": features.Image(), "text": features.Text(), "size": features.Tensor(())}
    first, copy = (IMAGES[n] | TEXTS[n] | {"size": 1} for n in (0, 2))
    rows = {"train": [first, copy | IMAGES[1], copy | TEXTS[1], copy | {"size": 2}, copy]}
    builder = builder_of(kerasrec.Builder, rows, tmp_path, {"inputs": inputs})
    for each in (builder, without_tables(builder, tmp_path / "old")):
        (group,) = each.duplicates()
        assert (group.ids, group.labels) == (["train/0", "train/4"], [None, None])


@pytest.mark.filterwarnings("error")
def test_nothing_is_left_to_compare_where_an_exact_input_always_differs(tmp_path):
    inputs = {"image": features.Image(), "size": features.Tensor(())}
    rows = {"train": [image | {"size": n} for n, image in enumerate(IMAGES)]}
    assert builder_of(kerasrec.Builder, rows, tmp_path, {"inputs": inputs}).duplicates() == []


def test_token_ids_match_only_if_identical():
    builder = Texts(rows=[([5, 6, 7], "a"), ([5, 6], "b"), ([5, 6, 7], "a")])
    assert [(each.ids, each.exact) for each in builder.duplicates()] == [
        (["train/0", "train/2"], True)
    ]


def test_copies_are_found_across_chunks_and_past_unusable_examples(tmp_path, monkeypatch):
    monkeypatch.setattr("kerasrec.preparing.chunks._CHUNK_EXAMPLES", 2)
    images = [b"broken", b"broken too", *(each["image"] for each in IMAGES)]
    rows = {"train": [{"image": image, "label": "a"} for image in images]}
    builder = builder_of(kerasrec.ImageClassificationBuilder, rows, tmp_path, max_side=100)
    assert [each.ids for each in builder.duplicates()] == [["train/2", "train/4"]]


def test_roboflows_copies_in_a_folder_are_one_group(tmp_path):
    names = ["cat/a_jpg.rf.0c.jpg", "cat/a_jpg.rf.9e.jpg", "dog/b_jpg.rf.5d.jpg"]
    for name, image in zip(names, (photo(0), photo(0).rotate(20), photo(1)), strict=True):
        (tmp_path / "pets" / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(tmp_path / "pets" / name)
    builder = kerasrec.builder(tmp_path / "pets")
    for each in (builder, without_tables(builder, tmp_path / "old")):
        assert [group.ids for group in each.duplicates()] == [names[:2]]


@pytest.mark.parametrize(
    "store", sorted(FIXTURES.glob("store-v1*/*/kerasrec.json")), ids=lambda path: path.parent.name
)
def test_a_version_1_store_is_searched_and_not_changed(store, monkeypatch):
    def contents():
        return {path: path.read_bytes() for path in store.parent.iterdir()}

    monkeypatch.chdir(store.parent.parent)
    before, builder = contents(), kerasrec.builder(store.parent)
    by_input = {}
    for each in (each for split in builder.info.splits for each in builder.examples(split)):
        value = np.asarray(each.get("image", each.get("text")))
        by_input.setdefault((value.shape, value.tobytes()), []).append(each["id"])
    groups = [set(group.ids) for group in builder.duplicates()]
    for ids in (ids for ids in by_input.values() if len(ids) > 1):
        assert any(set(ids) <= group for group in groups)
    assert contents() == before


def test_copies_of_real_photos_are_found_and_nothing_else(real_data):
    flowers = sorted((real_data / "images_flowers").rglob("*.jpg"))[::8]
    smears = sorted((real_data / "voc_bccd").rglob("*.jpg"))[:20]
    files = [[path.read_bytes() for path in paths] for paths in (flowers, smears)]
    score = duplicates.score_images(*files, each=1)
    assert (score.precision, score.recall) == (1, 1)


def test_real_digits_are_no_duplicates(real_data):
    with tarfile.open(next((real_data / "webdataset_sample").rglob("sample.tgz"))) as archive:
        digits = [archive.extractfile(each).read() for each in archive if ".png" in each.name]
    assert len(digits) == 90
    assert duplicates.groups_among(digits, features.Image()) == []
