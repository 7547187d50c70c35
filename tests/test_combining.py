import numpy as np
import pytest
import tensorflow as tf

import kerasrec
from kerasrec import features
from kerasrec.pipeline.datasets import pipeline_of

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")


def made(base, examples, attributes=None, **options):
    """A builder of these examples, which are train's unless they are a dict by split."""
    by_split = examples if isinstance(examples, dict) else {"train": examples}

    class Made(base):
        splits = tuple(by_split)

        def generate(self, split):
            yield from by_split[split]

    return type("Made", (Made,), attributes or {})(**options)


def photo(seed, size=(6, 8), channels=3):
    return np.random.default_rng(seed).integers(0, 256, (*size, channels), np.uint8)


def texts(*rows):
    return [{"text": text, "label": label} for text, label in rows]


def boxed(seed, labels, **fields):
    boxes = [[n, 1, n + 2, 4] for n in range(len(labels))]
    return {"image": photo(seed), "boxes": boxes, "labels": labels, **fields}


def painted(seed, *ids):
    return {"image": photo(seed), "mask": np.resize(np.array(ids, np.uint8), (6, 8))}


def listing(seed, kind, tags):
    values = {"title": f"flat number {seed}", "rooms": [seed, 1], "kind": kind, "tags": tags}
    return {"photo": photo(seed), "note": "x" * seed, **values}


LISTINGS = {
    "inputs": {
        "photo": features.Image(),
        "title": features.Text(max_tokens=5),
        "note": features.Text(tokenizer="char", max_length=3),
        "rooms": features.Tensor((2,)),
    },
    "targets": {"kind": features.ClassLabel(), "tags": features.MultiLabel()},
}
POINTS = [[[1, 2, 2], [2, 3, 1]]]
# The base class, its attributes, the examples of each part, and the options of the batches.
CASES = {
    "text": (
        kerasrec.TextClassificationBuilder,
        {"max_tokens": 6},
        texts(("a a b b c c d d rare", "x"), ("a b c d", "z")),
        texts(("rare rare rare rare é", "y"), ("one two three four five six seven a b c d", "z")),
        {"length_buckets": [4]},
    ),
    "pairs": (
        kerasrec.TextRegressionBuilder,
        {},
        [{"text": "a cat", "text_pair": "a dog sat", "value": 1.5}],
        [{"text": "the dog", "text_pair": "the end", "value": n} for n in (2.0, 4.0)],
        {"input_format": "dict"},
    ),
    "ids": (
        kerasrec.TextMultiLabelBuilder,
        {},
        [{"text": [1, 2], "labels": ["m", "z"]}, {"text": [3], "labels": []}],
        [{"text": [9, 8, 7], "labels": ["a", "z", "m"]}],
        {},
    ),
    "raw grey and encoded colour": (
        kerasrec.ImageClassificationBuilder,
        {},
        [{"image": photo(n, channels=1), "label": "dog"} for n in (1, 2)],
        [{"image": photo(n, (100, 97 + n)), "label": "cat"} for n in (3, 4)],
        {"image_size": 8},
    ),
    "raw grey and raw colour": (
        kerasrec.ImageRegressionBuilder,
        {},
        [{"image": photo(1, channels=1), "value": [1, 2]}],
        [{"image": photo(2), "value": [3, 4]}],
        {},
    ),
    "boxes": (
        kerasrec.DetectionBuilder,
        {},
        [boxed(1, ["dog", "fox"], score=[1, 2], city="Oslo"), boxed(2, [])],
        [boxed(3, ["cat"], score=[0.5], area=[3.0], keypoints=POINTS, masks=[np.eye(6, 8)])],
        {"extra_fields": ["score", "area", "keypoints", "masks"]},
    ),
    "custom": (
        kerasrec.Builder,
        LISTINGS,
        [listing(1, "house", ["lift"]), listing(2, "house", [])],
        [listing(5, "flat", ["garden", "lift"])],
        {},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_combination_gives_what_one_store_of_all_its_examples_gives(case):
    base, attributes, first, second, options = CASES[case]
    mixed = kerasrec.combine([made(base, first, attributes), made(base, second, attributes)])
    if case == "custom":
        targets = {
            "kind": features.ClassLabel(["house", "flat"]),
            "tags": features.MultiLabel(["lift", "garden"]),
        }
        attributes = attributes | {"targets": targets}
    one = made(base, first + second, attributes, class_names=mixed.info.class_names or None)

    def facts(builder):
        info, train = builder.info, builder.info.splits["train"]
        fitted = [(f.class_names, f.vocabulary, f.max_length) for f in info.features.values()]
        statistics = dict(train.statistics)
        for each in statistics.get("values", {}).values():
            each["histogram"] = sum(each["histogram"])
            each["spread"] = round(each["spread"], 6)
        batches = builder.as_dataset(seed=1, batch_size=2, **options).as_numpy_iterator()
        examples = [each | {"id": ""} for each in builder.examples()]
        return fitted, info.vocabulary_size, train.class_counts, statistics, examples, [*batches]

    np.testing.assert_equal(facts(mixed), facts(one))
    assert len({each["id"] for each in mixed.examples()}) == len(first + second)


def test_masks_take_the_joined_ids_and_one_id_for_ignored_pixels():
    base = kerasrec.SegmentationBuilder
    first = made(base, [painted(1, 0, 1, 255)], class_names=["ground", "road"])
    second = made(
        base, [painted(2, 0, 1, 2, 9)], class_names=["sky", "road", "ground"], ignore_id=9
    )
    mixed = kerasrec.combine([first, second])
    assert mixed.info.splits["train"].class_counts == {"ground": 28, "road": 28, "sky": 12}
    masks = next(iter(mixed.as_dataset(shuffle=False)))[1].numpy()
    assert masks[:, 0, :4].tolist() == [[0, 1, 255, 0], [2, 1, 0, 255]]
    assert mixed.info.splits["train"].statistics["share_ignored"] == pytest.approx(28 / 96)


def test_keypoints_are_joined_by_name_and_keep_their_mirrors():
    def part(*names, **attributes):
        points = [[[len(name), 1, 2] for name in names]]
        attributes = {"keypoint_names": names} | attributes
        return made(kerasrec.DetectionBuilder, [boxed(1, ["cat"], keypoints=points)], attributes)

    first = part("left", "right", "lip")
    mixed = kerasrec.combine([first, part("right", "tail_1", "left")])
    assert mixed.info.keypoint_names == ["left", "right", "lip", "tail_1"]
    assert "'lip'" in mixed.info.problems[0].message
    flip = kerasrec.augment.RandomFlip(1)
    targets = next(iter(mixed.as_dataset(shuffle=False, augment=flip, extra_fields=["keypoints"])))[
        1
    ]
    assert [each["keypoints"][0, :, 0].tolist() for each in mixed.examples()] == [
        [4, 5, 3, 0],
        [4, 5, 0, 6],
    ]
    assert targets["keypoints"][:, 0, :, 0].numpy().tolist() == [[3, 4, 5, 0], [3, 4, 0, 2]]
    for other, message in [
        (part("left", "right", flip_idx=[0, 1]), "a mirror turns 'left' into"),
        (part("a", "b", keypoint_names=None), "the number of keypoints is 3 in one and 2"),
    ]:
        with pytest.raises(kerasrec.OptionError, match=message):
            kerasrec.combine([first, other]).prepare()


def test_values_are_joined_by_name():
    def part(names, value):
        examples = [{"text": "a", "value": value}]
        return made(kerasrec.TextRegressionBuilder, examples, {"value_names": names})

    mixed = kerasrec.combine([part(["joy", "fear"], [1, 2]), part(["fear", "joy"], [4, 3])])
    assert [each["value"].tolist() for each in mixed.examples()] == [[1, 2], [3, 4]]
    with pytest.raises(kerasrec.OptionError, match=r"the values are .*'joy'.* in one and .*'rage'"):
        kerasrec.combine([mixed, part(["fear", "rage"], [1, 2])]).prepare()


@pytest.fixture
def tables(tmp_path):
    rows = {
        "news/train.csv": "the match ended in a draw,sport\nshares fell,money\nwe won,sport",
        "news/test.csv": "unseen words,sport\nbanks rose,money",
        "more.csv": "Unseen words,Sport\nunseen words,Sport\nrain again,weather\nsun,weather",
    }
    (tmp_path / "news").mkdir()
    for name, text in rows.items():
        (tmp_path / name).write_text(f"text,label\n{text}\n")
    return tmp_path


def test_a_part_may_lack_a_split_and_leaks_between_parts_are_reported(tables, monkeypatch):
    monkeypatch.setenv("KERASREC_DATA_DIR", str(tables / "stores"))
    parts = [kerasrec.builder(tables / name) for name in ("news", "more.csv")]
    assert "banks" not in parts[0].info.vocabulary and parts[1].info
    files = sorted((tables / "stores").rglob("*"))
    mixed = kerasrec.combine(parts)
    with pytest.warns(kerasrec.DataWarning, match="1 x leak"):
        info = mixed.info
    assert {name: each.num_examples for name, each in info.splits.items()} == {
        "train": 7,
        "test": 2,
    }
    assert info.class_names == ["money", "sport", "Sport", "weather"]
    assert [each.kind for each in info.problems[-2:]] == ["similar classes", "leak"]
    assert info.problems[-1].where == next(mixed.examples("test"))["id"]
    assert info.problems[-1].where.startswith("news:") and " more:" in info.problems[-1].message
    assert mixed.decode(mixed.encode("rain shares banks")) == ["rain shares [UNK]"]
    assert isinstance(kerasrec.load(mixed, "test"), tf.data.Dataset)
    assert sorted((tables / "stores").rglob("*")) == files


def test_texts_with_no_train_split_take_the_vocabulary_of_the_other_parts(tables):
    news, held_out = kerasrec.builder(tables / "news"), {"validation": tables / "more.csv"}
    mixed = kerasrec.combine([held_out, news])
    assert (mixed.info.vocabulary, mixed.info.max_length) == (news.info.vocabulary, 6)
    ids = next(iter(mixed.as_dataset("validation")))[0]
    np.testing.assert_equal(ids.numpy(), news.encode(["a b", "a b", "b b", "b"]).clip(0, 1))
    assert pipeline_of(mixed.as_dataset()).store.index["size"][:7].tolist() == [2, 2, 2, 1, 6, 2, 2]


def test_a_config_combines_paths_configs_and_entries_relative_to_itself(tables):
    (tables / "configs").mkdir()
    (tables / "configs/news.yaml").write_text("combine: [../news]\n")
    (tables / "mix.yaml").write_text(
        "combine:\n"
        "  - configs/news.yaml\n"
        "  - path: more.csv\n"
        "    class_map: {Sport: sport, weather: 1.10}\n"
        "weights: [6, 1]\nmax_length: 3\nbatch_size: 7\nbalance: no\n"
    )
    mixed = kerasrec.builder(tables / "mix.yaml")
    assert (mixed.info.class_names[:2], mixed.info.max_length) == (["money", "sport"], 3)
    assert mixed.info.class_names[2] == "1.10"
    assert next(iter(mixed.as_dataset()))[1].numpy().tolist().count(0) == 2
    ids, labels = next(iter(kerasrec.load(tables / "mix.yaml", max_length=2, weights=[1, 0])))
    assert ids.shape == (7, 2) and labels.numpy().max() == 1


def test_a_config_excludes_by_the_ids_of_the_combination(tables):
    (tables / "mix.yaml").write_text("combine: [news, {path: more.csv, exclude: ['more.csv:5']}]")
    before = [each["id"] for each in kerasrec.builder(tables / "mix.yaml").examples()]
    mixed = kerasrec.builder(tables / "mix.yaml", exclude=[before[0], before[4], "more.csv:2"])
    assert [each["id"] for each in mixed.examples()] == [*before[1:4], before[5]]
    assert [each.kind for each in mixed.info.problems].count("unmatched id") == 1


def sentence(seed):
    return " ".join(f"word{n}" for n in np.random.default_rng(seed).integers(9999, size=12))


def test_a_combination_is_divided_and_rid_of_duplicates_across_its_parts(tmp_path):
    rows = {
        "one/train.csv": [*map(sentence, range(10)), sentence(0), sentence(1)],
        "one/test.csv": [sentence(30)],
        "two/train.csv": [*map(sentence, range(10, 20)), sentence(2).upper(), sentence(30)],
        "two/test.csv": [sentence(1) + "!", sentence(31)],
    }
    for name, own in rows.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        lines = (f"{text},{'ab'[n % 2]}\n" for n, text in enumerate(own))
        (tmp_path / name).write_text("text,label\n" + "".join(lines))
    (tmp_path / "mix.yaml").write_text("combine: [one, two]\ndrop_duplicates: true")

    def held(builder, split):
        return [each["text"] for each in builder.examples(split)]

    mixed = kerasrec.combine([kerasrec.builder(tmp_path / "one"), tmp_path / "two"])
    nested = kerasrec.combine([mixed])
    for source, options in [(tmp_path / "mix.yaml", {}), (nested, {"drop_duplicates": True})]:
        clean = kerasrec.builder(source, validation_split=0.25, **options)
        kept = held(clean, "train") + held(clean, "validation")
        assert sorted(kept) == sorted(sentence(n) for n in range(20) if n != 1)
        assert held(clean, "test") == [sentence(30), sentence(1) + "!", sentence(31)]
        assert not clean.duplicates()
    assert len(held(mixed, "train")) == 24
    fewer = kerasrec.builder(mixed, exclude=[next(mixed.examples())["id"]], weights=[0, 1])
    assert len(held(fewer, "train")) == 23 and "100.0% of" in str(fewer.info.how_read)
    for _, validation in kerasrec.builder(mixed, group_by="duplicates").folds(4):
        assert len({2, 22} & {*pipeline_of(validation).numbers.tolist()}) != 1
    with pytest.raises(kerasrec.OptionError, match="but not 'max_tokens'"):
        kerasrec.load(mixed, max_tokens=9)
    with pytest.raises(kerasrec.OptionError, match="validation_split"):
        kerasrec.builder(mixed, validation_split=2)
    with pytest.raises(kerasrec.OptionError, match="is a finished store"):
        kerasrec.builder(kerasrec.combine([mixed.info.path.split(" + ")[0]]), validation_split=0.5)


def test_parts_that_are_like_other_data_keep_its_ids(tables):
    first, more = kerasrec.builder(tables / "news"), tables / "more.csv"
    class_map = {"Sport": "sport", "weather": "money"}
    like = kerasrec.builder(more, like=first.as_dataset(), class_map=class_map)
    mixed = kerasrec.combine([like, first])
    assert (mixed.info.vocabulary, mixed.info.max_length) == (first.info.vocabulary, 6)
    for train, _ in mixed.folds(2):
        np.testing.assert_equal(kerasrec.Preprocessor.of(train)(["we won"]), first.encode("we won"))


def test_class_weights_allow_for_the_weights_of_the_parts():
    base = kerasrec.TextClassificationBuilder
    parts = [made(base, texts(("a", "x"), ("b", "x"), ("c", "x"))), made(base, texts(("d", "y")))]
    assert kerasrec.combine(parts).info.class_weights == {0: 2 / 3, 1: 2}
    assert kerasrec.combine(parts, [1, 1]).info.class_weights == {0: 1, 1: 1}


@pytest.mark.parametrize("options", [{}, {"max_tokens": 4}, {"max_length": 2}])
def test_a_store_that_is_opened_by_its_path_keeps_its_limits(options):
    base, _, first, second, _ = CASES["text"]
    parts = [made(base, examples, **options) for examples in (first, second)]
    stored = kerasrec.combine([part.info.path for part in parts]).info
    wanted = kerasrec.combine(parts).info
    assert (stored.vocabulary, stored.max_length) == (wanted.vocabulary, wanted.max_length)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("combine: [news, mix.yaml]", "mix.yaml would be a part of itself"),
        ("combine: [{combine: [./mix.yaml]}]", "would be a part of itself"),
        ("combine: " + "[{combine: " * 9 + "[news]" + "}]" * 9, "nest 8 deep"),
        (f"combine: [{'news, ' * 257}]", "may have 256 parts"),
        ("combine:", "must be a list"),
        ("combine: news", "must be a list"),
        ("combine: [news]\npath: more.csv", "go in its entries"),
        ("combine: [{path: news, batch_size: 2}]", "entry 1: a part takes source options only"),
        ("combine: [news, {classes: [a]}]", "entry 2: A config needs"),
        ("combine: [news, newz]", "mix.yaml: combine, entry 2: .*newz does not exist"),
        ("combine: [news, more.csv]\nweights: [1]", "list of 2 numbers"),
    ],
)
def test_a_bad_config_is_refused(tables, text, message):
    (tables / "mix.yaml").write_text(text)
    with pytest.raises(kerasrec.KerasrecError, match=message):
        kerasrec.builder(tables / "mix.yaml")


@pytest.mark.parametrize("weights", [[1, -1], [0, 0], [1, np.nan], [1, np.inf], "11", [1, True], 2])
def test_bad_weights_are_refused(weights):
    with pytest.raises(kerasrec.OptionError, match="`weights` must be a list of 2 numbers"):
        kerasrec.combine(["topics", "topics"], weights)


def test_parts_that_do_not_fit_are_refused():
    base, _, examples, *_ = CASES["text"]
    words, pairs = made(base, examples), made(base, [examples[0] | {"text_pair": "b"}])
    for other, message in [
        (made(kerasrec.DetectionBuilder, [boxed(1, ["a"])]), "and the other detection data"),
        (pairs, "text: TextPair"),
        (made(base, examples, tokenizer="char"), "the same `tokenizer`"),
    ]:
        with pytest.raises(kerasrec.OptionError, match=message):
            kerasrec.combine([words, other]).prepare()
    with pytest.raises(kerasrec.OptionError, match="takes a list of sources"):
        kerasrec.combine("topics")
    with pytest.raises(kerasrec.OptionError, match="Leave out `streaming`"):
        kerasrec.load(kerasrec.combine([words, words]), streaming=True)
