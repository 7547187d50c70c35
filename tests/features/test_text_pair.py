import collections
import itertools

import numpy as np
import pytest

import kerasrec
from kerasrec import features
from kerasrec.datasets.users_builder import UsersBuilder
from kerasrec.features.text_pair import PAIRS
from tests.builders import Texts

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")


def rows_of(*pairs):
    return [{"text": a, "text_pair": b, "label": n % 2} for n, (a, b) in enumerate(pairs)]


def numbered(count=40):
    return rows_of(*((f"a{n} " * (n % 5 + 1), f"b{n} " * (n // 2 + 1)) for n in range(count)))


def first_inputs(builder, **options):
    return next(builder.as_dataset(shuffle=False, **options).as_numpy_iterator())[0]


def test_a_pair_is_a_tuple_with_one_vocabulary():
    builder = Texts(rows=rows_of(("b a", "c b b"), ("a", "d")))
    first, second = inputs = first_inputs(builder)
    assert (type(inputs), first.dtype, second.dtype) == (tuple, np.int32, np.int32)
    assert builder.info.task == "text_classification"
    assert builder.info.vocabulary == ["", "[UNK]", "b", "a", "c", "d"]
    assert first.tolist() == [[2, 3, 0, 0, 0], [3, 0, 0, 0, 0]]
    assert second.tolist() == [[4, 2, 2, 0, 0], [5, 0, 0, 0, 0]]
    stored = kerasrec.builder(builder.info.path)
    assert next(stored.examples()) == {"id": "train/0", **builder.rows[0]}


def test_a_source_asks_for_pairs_through_its_plan():
    source = UsersBuilder(Texts(rows=[]), "text_classification", {})
    source.plan.settings[PAIRS] = True
    assert type(source.schema.inputs["text"]) is features.TextPair


def test_encode_gives_the_batches_and_decode_undoes_it():
    pairs = [("b a", "c b b"), ("a", "d")]
    builder = Texts(rows=rows_of(*pairs))
    np.testing.assert_array_equal(builder.encode(pairs), first_inputs(builder))
    assert builder.decode(first_inputs(builder)) == pairs
    assert builder.decode(builder.encode(pairs[0])) == pairs[:1]
    assert builder.decode(([2, 3], [5])) == ("b a", "d")
    assert builder.decode((2, 3)) == "b a"
    for wrong in ("ab", ["ab", "cd"], [("a", "b", "c")]):
        with pytest.raises(kerasrec.OptionError, match="holds pairs"):
            builder.encode(wrong)


@pytest.mark.parametrize(
    ("pair", "options", "expected"),
    [
        (("aab", "b"), {"tokenizer": "char", "max_length": 2}, [[[2, 2]], [[3, 0]]]),
        (("a b", "猫"), {"tokenizer": None}, [[b"a b"], ["猫".encode()]]),
        (([4, 5], np.array([9])), {}, [[[4, 5, 0]], [[9, 0, 0]]]),
    ],
)
def test_each_kind_of_token(pair, options, expected):
    builder = Texts(rows=rows_of(pair), **options)
    for steps in (None, lambda example, rng: example):
        assert [side.tolist() for side in first_inputs(builder, preprocess=steps)] == expected


def test_ids_beside_a_string_are_refused():
    with pytest.raises(kerasrec.DataError, match="Give one kind"):
        Texts(rows=rows_of(("a", [1]))).prepare()


def test_a_problem_names_its_text():
    rows = [*rows_of(("a", ""), (b"\xff", "b"), ("a", None)), {"text": "a", "label": 0}]
    problems = Texts(rows=rows + numbered()).info.problems
    assert [(each.kind, each.message.split(" the ")[0]) for each in problems[:3]] == [
        ("empty text", "`text_pair`:"),
        ("bad text", "`text`:"),
        ("empty text", "`text_pair`:"),
    ]
    assert "has no 'text_pair', only 'text', 'label', 'id'. Yield" in problems[3].message


def test_a_column_of_numbers_is_doubted_by_its_name():
    builder = Texts(rows=rows_of(*((f"a{n}", f"{n}.5") for n in range(10))))
    assert [each.message[:12] for each in builder.info.problems] == ["`text_pair`:"]


def test_leaks_go_by_both_texts():
    train = rows_of(("a", "b"), ("a", "c"), ("ab", "c"))
    test = rows_of(("a", "d"), ("a", "c"), ("b", "a"), ("a", "bc"))
    problems = Texts(rows={"train": train, "test": test}).info.problems
    assert [each.kind for each in problems] == ["leak"]
    assert "test/1" in str(problems[0])


@pytest.mark.parametrize(
    ("base", "key", "targets", "kinds"),
    [
        (kerasrec.TextClassificationBuilder, "label", ["a", "b"], ["conflicting labels"]),
        (kerasrec.TextMultiLabelBuilder, "labels", [["a"], ["a", "b"]], ["conflicting labels"]),
        (kerasrec.TextRegressionBuilder, "value", [0.5, 2.0], []),
    ],
)
def test_each_task_checks_pairs_and_holds_out_identical_ones_together(base, key, targets, kinds):
    class Pairs(base):
        def generate(self, split):
            for n in range(41):
                yield {"text": "same", "text_pair": f"b{n % 20}", key: targets[(n + n // 40) % 2]}
            yield {"text": "same", "text_pair": " ", key: targets[0]}

    builder = Pairs(validation_split=0.25)
    assert [each.kind for each in builder.info.problems] == ["empty text", *kinds]
    train, held = ({each["text_pair"] for each in builder.examples(s)} for s in builder.info.splits)
    assert (len(train | held), train & held) == (20, set())
    assert 4 <= len(held) <= 6


def test_two_texts_under_one_key_are_told_where_to_go():
    with pytest.raises(kerasrec.DataError, match='goes under "text_pair"'):
        Texts(rows=[(("a", "b"), "x")]).prepare()


def test_a_pair_is_never_dropped_in_silence():
    class Declared(kerasrec.Builder):
        inputs = {"text": features.Text()}

        def generate(self, split):
            yield from rows_of(("a", "b"))

    with pytest.raises(kerasrec.DataError, match=r"example 1 has a `text_pair`, but the first"):
        Texts(rows=rows_of(("a", None), ("b", "c"))).prepare()
    with pytest.raises(kerasrec.DataError, match=r"features\.TextPair"):
        Declared().prepare()
    Row = collections.namedtuple("Row", "label text text_pair")
    builder = Texts(rows={"test": [], "train": [Row("x", "a", "b")]})
    assert next(builder.examples())["text_pair"] == "b"


def test_a_builder_of_single_texts_is_as_it_was():
    runs = itertools.count()

    class Single(kerasrec.TextClassificationBuilder):
        pairs: bool = True
        text_pair = _pairs = True

        def generate(self, split):
            next(runs)
            yield from rows_of(("a", None), ("b", None))

    assert first_inputs(Single()).tolist() == [[2], [3]]
    assert next(runs) == 1


def test_a_function_may_change_either_text():
    def swap(example, rng):
        return {**example, "text": example["text_pair"], "text_pair": example["text"]}

    builder = Texts(rows=rows_of(("a", "b c")))
    assert builder.decode(first_inputs(builder, augment=swap)) == [("b c", "a")]
    with pytest.raises(Exception, match="'text_pair' must be a string"):
        first_inputs(builder, augment=lambda example, rng: {**example, "text_pair": 3})


@pytest.mark.parametrize("options", [{}, {"streaming": True}, {"cache": False}])
def test_buckets_narrow_both_texts_alike_and_lose_nothing(options):
    builder = Texts(rows=numbered())
    batches = [x for x, _ in builder.as_dataset(batch_size=4, length_buckets=True, **options)]
    assert all(first.shape == second.shape for first, second in batches)
    assert {8, builder.info.max_length} <= {first.shape[1] for first, _ in batches}
    expected = [(row["text"].strip(), row["text_pair"].strip()) for row in builder.rows]
    assert sorted(pair for x in batches for pair in builder.decode(x)) == sorted(expected)


def test_info_show_and_the_report_tell_of_both(tmp_path):
    builder = Texts(rows=rows_of(("One two", "Three four"), ("a", "b c d e")), max_length=3)
    assert "each a pair, 50.0% cut at 3 tokens (100.0% if joined)" in repr(builder.info)
    lines = str(kerasrec.show(builder, shuffle=False)).splitlines()
    assert lines[1:3] == ["  text   One two", "  tokens one | two"]
    assert lines[4:6] == ["  pair   Three four", "  tokens three | four"]
    assert "Three four" in kerasrec.report(builder, tmp_path / "pairs.html").read_text()


def test_pairs_keep_the_promises_beside_other_features():
    class Questions(kerasrec.Builder):
        inputs = {"question": features.TextPair(), "votes": features.Tensor(())}
        targets = {"same": features.ClassLabel()}

        def generate(self, split):
            yield from ((f"a{n}", f"b{n} c", n, n % 2) for n in range(9))

    kerasrec.testing.check_builder(Questions)
    assert Questions().decode(first_inputs(Questions())["question"])[1] == ("a1", "b1 c")
    Questions.inputs = {"question": features.TextPair(), "question_pair": features.Text()}
    with pytest.raises(kerasrec.OptionError, match="Rename one"):
        Questions().prepare()
