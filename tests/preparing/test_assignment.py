import json
import re
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import kerasrec
from kerasrec import OptionError, features
from kerasrec.viewing.checking import write_exclusions
from tests.builders import Texts
from tests.datasets.formats.tables.support import write, written
from tests.records.plain_tensorflow import noise, write_records
from tests.splitting import by_author, ids, kinds, message_of, sides_of, words
from tests.tiny_sources import photos

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")


def held_authors(builder, rows, row_of=int):
    """Those of validation, which must be absent from train."""
    train, held = (
        {rows[row_of(each)]["author"] for each in ids(builder, split)}
        for split in ("train", "validation")
    )
    assert held and not train & held
    return held


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("stable", [False, True])
def test_groups_never_cross(seed, stable):
    rows = by_author(300, 40, seed)
    builder = Texts(rows=rows, group_by="author", validation_split=0.25, stable_split=stable)
    held_authors(builder, rows)
    assert sorted(sides_of(builder)) == sorted(row["id"] for row in rows)
    if not stable:
        counts = [builder.info.splits[name].class_counts for name in ("train", "validation")]
        for name, held in counts[1].items():
            assert held / (held + counts[0][name]) == pytest.approx(0.25, abs=0.03)
        assert not builder.info.problems


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "tfrecord"])
def test_the_column_is_neither_the_label_nor_a_doubt(tmp_path, suffix):
    rows = by_author(90, 12)
    # It is the only column that is named like a label.
    named = [
        {"text": r["text"], "category": r["author"], "mood": int(r["label"] == "good")}
        for r in rows
    ]
    path, first = tmp_path / f"posts.{suffix}", {"csv": 2, "tfrecord": 0}.get(suffix, 1)
    if suffix == "csv":
        write(path, written([[*named[0]], *(row.values() for row in named)]))
    elif suffix == "jsonl":
        write(path, "".join(json.dumps(row) + "\n" for row in named))
    elif suffix == "parquet":
        pq.write_table(pa.Table.from_pylist(named), path)
    else:
        write_records(path, named)
    builder = kerasrec.builder(path, group_by="category", validation_split=0.3)
    held_authors(builder, rows, lambda name: int(re.search(r"\d+$", name)[0]) - first)
    assert builder.info.class_names == ["0", "1"]
    assert not builder.info.problems
    assert "category" not in " ".join(builder.info.how_read)


def test_a_column_by_position_and_one_that_is_half_of_a_pair(tmp_path):
    rows = [(words(n // 3), words(100 + n), "ab"[n % 2]) for n in range(30)]
    path = write(tmp_path / "nli.csv", written([("premise", "hypothesis", "label"), *rows]))
    for column in ("Premise", 0):
        builder = kerasrec.builder(path, group_by=column, validation_split=0.2)
        train, held = ([*builder.examples(split)] for split in ("train", "validation"))
        assert len(held) == 6 and "text_pair" in held[0]
        assert not {each["text"] for each in train} & {each["text"] for each in held}


@pytest.mark.parametrize("boxes", [False, True])
def test_tables_of_images_and_of_boxes(tmp_path, boxes):
    photos(tmp_path, ["images"], 12)
    box = [["xmin", "ymin", "xmax", "ymax"], [1, 1, 9, 9]] if boxes else [[], []]
    rows = [[f"p{n // 3}", f"{n}.png", "ab"[n % 2], *box[1]] for n in range(12)]
    header = ["patient_id", "file", "label", *box[0]]
    write(tmp_path / "labels.csv", written([header, *rows, *(rows if boxes else ())]))
    builder = kerasrec.builder(tmp_path, group_by="patient_id", validation_split=0.25)
    held = [int(re.search(r"\d+", name)[0]) for name in ids(builder, "validation")]
    assert len(held) == 3 and len({n // 3 for n in held}) == 1


class Frames(kerasrec.Builder):
    """Twelve videos of four frames. The rare class, or the high values, are in the last three."""

    kind: str
    inputs = {"image": features.Image()}

    @property
    def targets(self):
        made = {"tags": features.MultiLabel, "boxes": features.Boxes, "mask": features.Mask}
        return {self.kind: made[self.kind]() if self.kind in made else features.Tensor(())}

    def generate(self, split):
        for n in range(48):
            labels = [0, 1] if n >= 36 else [0]
            target = {
                "tags": {"tags": labels},
                "boxes": {"boxes": [[1, 1, 5, 5]] * len(labels), "labels": labels},
                "mask": {"mask": np.resize(np.uint8(labels), (12, 16))},
                "value": {"value": float(labels[-1])},
            }
            yield {"id": f"video{n // 4}_{n}.png", "image": noise(n), **target[self.kind]}


@pytest.mark.parametrize("kind", ["tags", "boxes", "mask", "value"])
def test_every_kind_of_target_is_stratified(kind):
    def videos(names):
        return sorted(int(re.search(r"\d+", name)[0]) for name in names)

    builder = Frames(kind=kind, group_by=r"^(\w+)_", validation_split=1 / 3)
    held = videos(ids(builder, "validation"))
    assert len(held) == 16 and len(set(held)) == 4
    assert sum(each >= 9 for each in set(held)) == 1
    every = ids(builder, "train")
    for _, validation in builder.folds(2, image_size=8):
        held = videos(every[n] for n in validation._kerasrec_pipeline.numbers)
        assert len(held) == 16 and len(set(held)) == 4
        assert sum(each >= 9 for each in set(held)) == 1


def test_identical_inputs_join_their_groups():
    rows = by_author(120, 24)
    rows += [{**rows[n], "id": str(120 + n), "author": f"author {n}"} for n in range(6)]
    builder = Texts(rows=rows, group_by="author", validation_split=0.4)
    held_authors(builder, rows)
    assert not builder.info.problems


@pytest.mark.parametrize("chains", [1, 2])
def test_a_phrase_that_all_write_does_not_make_one_giant_group(chains):
    rows = [
        {"id": str(n), "text": words(n if n >= 20 else n % chains), "author": f"author {n % 20}"}
        | {"label": "ab"[n % chains if n < 20 else n % 2]}
        for n in range(100)
    ]
    builder = Texts(rows=rows, group_by="author", validation_split=0.2)
    assert len(held_authors(builder, rows)) == 4
    assert message_of(builder, "groups share inputs").startswith("4 validation examples")
    assert "leak" in kinds(builder)


def test_a_giant_group_is_explained():
    rows = by_author(60, 12)
    rows = [row | {"author": "prolific"} for row in rows[:56]] + rows[56:]
    builder = Texts(rows=rows, group_by="author", validation_split=0.3)
    assert "prolific" not in held_authors(builder, rows)
    assert "of up to 56 examples" in message_of(builder, "uneven split")


def test_examples_without_a_group_stand_alone_and_spellings_are_one_group():
    rows = by_author(60, 6)
    given = [
        {**row, "author": [str, str.upper, " {} ".format][n % 3](row["author"])}
        for n, row in enumerate(rows)
    ]
    for row, blank in zip(given, [None, "", float("nan")], strict=False):
        row["author"] = blank
    builder = Texts(rows=given, group_by="author", validation_split=0.3)
    sides = sides_of(builder)
    assert len({(row["author"], sides[row["id"]]) for row in rows[3:]}) == 6
    assert message_of(builder, "no group").startswith("3 of the examples")


def test_a_class_in_one_group_stays_in_train_and_is_named():
    rows = by_author(60, 10) + [
        {"text": words(99 + n), "label": "odd", "author": "x"} for n in range(12)
    ]
    builder = Texts(rows=rows, group_by="author", validation_split=1 / 6)
    assert builder.info.splits["train"].class_counts["odd"] == 12
    assert re.search("'odd'.*one group", message_of(builder, "class not in validation"))


def test_groups_across_the_sources_own_splits_are_reported():
    rows = by_author(30, 5)
    test = [{"text": words(99), "label": "good", "author": who} for who in ["Author 2", "new"]]
    builder = Texts(rows={"train": rows, "test": test}, group_by="author")
    assert "'author 2', is in train and also in test" in message_of(builder, "group in two splits")
    assert builder.info.splits["train"].num_examples == 30


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"group_by": "auther"}, "Did you mean 'author"),
        ({"group_by": "auther (id)"}, r"Did you mean 'author \(id\)'.*finds no group in any id"),
        ({"group_by": "empty"}, "empty in every example"),
        ({"group_by": 9}, "has 5 columns"),
        ({"group_by": ["a", "b"]}, "should be a column's name"),
        ({"group_by": "(posts)"}, "holds out none.*1 group,"),
        ({"group_by": "label", "label_column": "label"}, "Each class lies in a single group"),
        ({"group_by": "author", "validation_split": None}, "would have no effect"),
        ({"stable_split": True, "validation_split": None}, "would have no effect"),
        ({"group_by": "author", "split": ["train[:80%]", "train[80%:]"]}, "by position"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, options, said):
    rows = [(r["text"], r["label"], r["author"], r["author"], "") for r in by_author(30, 5)]
    header = ("text", "label", "author", "author (id)", "empty")
    path = write(tmp_path / "posts.csv", written([header, *rows]))
    with pytest.raises(OptionError, match=said):
        kerasrec.load(path, **{"validation_split": 0.2, **options})


def test_a_source_without_columns_says_what_its_ids_look_like(tmp_path):
    with pytest.raises(OptionError, match=r"has no columns.*'cat/0.png'"):
        kerasrec.builder(photos(tmp_path), group_by="patient").prepare()


@pytest.mark.parametrize("group_by", [None, "author", "duplicates"])
def test_a_stable_split_moves_nothing_when_the_data_changes(group_by):
    def sides(rows):
        options = {"validation_split": 0.3, "stable_split": True, "group_by": group_by}
        return sides_of(Texts(rows=rows, **options))

    rng, rows = np.random.default_rng(0), by_author(400, 100)
    # Another author's copy of a text must not pull a group across.
    rows += [{**rows[n], "id": f"copy {n}", "author": "copier"} for n in range(20)]
    whole = sides(rows)
    assert 0.2 < [*whole.values()].count("validation") / len(rows) < 0.4
    for count in (60, 250):
        some = sides([rows[n] for n in rng.permutation(len(rows))[:count]])
        assert some.items() <= whole.items()


def test_a_stable_split_of_photos_survives_a_move_and_max_side(tmp_path):
    options = {"validation_split": 0.4, "stable_split": True}
    before = sides_of(kerasrec.builder(photos(tmp_path / "a", count=8), **options))
    moved = shutil.move(tmp_path / "a", tmp_path / "b")
    assert sides_of(kerasrec.builder(moved, max_side=10, **options)) == before


def test_a_stable_split_is_the_same_in_every_release():
    rows = [{"id": n, "text": f"text {n}", "label": n % 2, "by": f"g{n}"} for n in range(20)]
    options = {"rows": rows, "validation_split": 0.3, "stable_split": True}
    assert ids(Texts(**options), "validation") == [*map(str, [1, 4, 8, 10, 11, 16, 17, 18])]
    assert ids(Texts(**options, group_by="by"), "validation") == [*map(str, [4, 5, 12, 18])]


def example(name, text, label="good"):
    return {"id": name, "text": words(text), "label": label}


def test_dropping_keeps_one_of_each_group_and_train_gives_way():
    train = [example("a", 1), example("b", 1), example("c", 2), example("d", 3, "bad")]
    builder = Texts(
        rows={"train": train, "test": [example("e", 2), example("f", 2)]}, drop_duplicates=True
    )
    assert sides_of(builder) == {"a": "train", "d": "train", "e": "test"}
    assert [[*each.values()] for each in builder.info.details["dropped_duplicates"]] == [
        ["b", "train", "a"],
        ["c", "train", "e"],
        ["f", "test", "e"],
    ]
    assert "2 of train, 1 of test" in builder.info.how_read[0]
    assert not builder.info.problems


def test_dropping_keeps_the_commonest_label_and_names_what_vanishes():
    train = [example("a", 1, "odd"), example("b", 1), example("c", 1), example("d", 2, "bad")]
    rows = {"train": train, "validation": [example("e", 3)], "test": [example("f", 3)]}
    builder = Texts(rows=rows, drop_duplicates=True)
    assert sides_of(builder) == {"b": "train", "d": "train", "f": "test"}
    assert builder.info.splits["train"].class_counts == {"bad": 1, "good": 1, "odd": 0}
    assert kinds(builder) == [
        "class without examples",
        "empty split",
        "labels chosen among duplicates",
    ]


def test_the_written_ids_settle_the_labels_that_dropping_chose(tmp_path):
    train = [example("a", 1, "bad"), example("b", 1), example("c", 1), example("d", 2, "bad")]
    options, path = {"rows": train, "drop_duplicates": True}, tmp_path / "out.txt"
    write_exclusions(Texts, options, path)
    assert path.read_text() == "a\n"
    assert not Texts(**options, exclude=path).info.problems


def test_two_loads_that_hold_out_in_other_ways_are_warned_of():
    options = {"rows": by_author(31, 6), "validation_split": 0.3}
    Texts(**options, group_by="author").prepare()
    with pytest.warns(kerasrec.DataWarning, match="opened before with another `group_by`"):
        Texts(**options).prepare()


def test_excluding_from_a_stable_split_needs_no_warning(recwarn):
    options = {"rows": by_author(33, 6), "validation_split": 0.3, "stable_split": True}
    before = sides_of(Texts(**options))
    assert sides_of(Texts(**options, exclude=[0])).items() < before.items()
    assert not [each for each in recwarn if "opened before" in str(each.message)]


def test_a_builders_own_options_of_these_names_stay_its_own():
    class Own(Texts):
        exclude: str = ""
        group_by: int = 0
        folds: int = 5
        stable_split = "mine"

    builder = kerasrec.builder(Own, rows=by_author(10, 2), exclude="0", group_by=7, folds=3)
    assert (builder.exclude, builder.group_by, builder.folds) == ("0", 7, 3)
    assert len(ids(builder, "train")) == 10


def test_options_that_are_off_leave_the_stores_key_alone():
    rows = by_author(10, 2)
    off = {"group_by": None, "stable_split": False, "exclude": [], "drop_duplicates": False}
    assert Texts(rows=rows, **off).info.path == Texts(rows=rows).info.path


def test_a_feature_of_a_tfds_dataset_is_a_column(tmp_path):
    import tensorflow_datasets as tfds

    from tests.datasets.formats.test_tfds import prepared

    rows = by_author(30, 6)
    described = {"text": tfds.features.Text(), "author": tfds.features.Text()}
    described["label"] = tfds.features.ClassLabel(names=["bad", "good"])
    folder = prepared(tmp_path, described, {"train": [{k: r[k] for k in described} for r in rows]})
    builder = kerasrec.builder(folder, group_by="author", validation_split=0.3)
    held_authors(builder, rows, lambda name: int(name.rpartition(":")[2]))


@pytest.fixture(scope="module")
def with_copies(tmp_path_factory):
    """Twenty photos, each beside a smaller copy."""
    folder = tmp_path_factory.mktemp("copies")
    for n in range(20):
        (home := folder / "ab"[n % 2]).mkdir(exist_ok=True)
        photo = Image.fromarray(noise(n, (9, 12, 3))).resize((160, 120), Image.BICUBIC)
        photo.save(home / f"{n}_large.jpg", quality=92)
        photo.resize((120, 90)).save(home / f"{n}_small.jpg", quality=92)
    return folder


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({"group_by": "duplicates"}, 40),
        ({"group_by": "duplicates", "stable_split": True}, 40),
        ({"drop_duplicates": True}, 20),
    ],
)
def test_near_duplicates_stay_on_one_side(with_copies, options, count):
    builder = kerasrec.builder(with_copies, validation_split=0.3, **options)
    sides = sides_of(builder)
    assert len(sides) == count
    assert len({(name.partition("_")[0], split) for name, split in sides.items()}) == 20


def test_the_written_ids_end_the_leaks_although_the_hold_out_shifts(with_copies, tmp_path):
    assert "near leak" in kinds(kerasrec.builder(with_copies, validation_split=0.3))
    write_exclusions(with_copies, {"validation_split": 0.3}, tmp_path / "out.txt")
    builder = kerasrec.builder(with_copies, validation_split=0.3, exclude=tmp_path / "out.txt")
    assert not builder.info.problems
    assert len({name.partition("_")[0] for name in sides_of(builder)}) == 20
