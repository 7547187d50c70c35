import numpy as np
import pytest

import kerasrec
from kerasrec import features
from tests.builders import Numbered, Texts
from tests.evaluation.lookups import rows_of


def always_first(inputs):
    return np.eye(3)[[0] * len(inputs)]


@pytest.mark.filterwarnings("ignore:.* was opened with")
def test_a_source_is_scored_on_its_held_out_split_unless_another_is_named():
    def counted(*arguments, **options):
        return kerasrec.evaluate(always_first, Numbered, *arguments, **options).confusion.sum()

    assert counted() == 10
    assert counted(validation_split=0.2) == 20
    assert counted("train[:30]") == 30


def test_like_keeps_the_ids_of_training():
    train = Texts(rows=[("a a a", "x"), ("b b", "y"), ("c", "z")])
    token_of_c = train.encode("c")[0, 0]
    result = kerasrec.evaluate(
        lambda ids: np.eye(3)[np.where(ids[:, 0] == token_of_c, 2, 1)],
        Texts,
        rows=[("c c c c", "z"), ("b", "y")],
        like=train.as_dataset(),
    )
    assert result.confusion.tolist() == [[0, 0, 0], [0, 1, 0], [0, 0, 1]]


def test_options_cannot_change_a_loaded_dataset():
    with pytest.raises(kerasrec.OptionError, match="'batch_size', 'split' cannot apply"):
        kerasrec.evaluate(always_first, Numbered().as_dataset(), "test", batch_size=2)


def test_a_target_that_has_no_metrics_is_left_out_with_a_warning():
    targets = {"title": features.Text(), "kind": features.ClassLabel([*"abc"])}
    builder = rows_of(targets, {"title": ["a flat", "a house"], "kind": [0, 1]})
    with pytest.warns(kerasrec.DataWarning, match="'title' is left out"):
        result = kerasrec.evaluate(lambda n: [None, always_first(n)], builder)
    assert result.metrics == {"kind": {"accuracy": 0.5, "macro_f1": pytest.approx(1 / 3)}}
    with pytest.raises(kerasrec.OptionError, match="only the targets 'title'"):
        kerasrec.evaluate(always_first, rows_of({"title": features.Text()}, {"title": ["a"]}))


def test_slips_in_the_arguments_are_named():
    dataset = rows_of({"kind": features.ClassLabel()}, {"kind": [*"ab"]}).as_dataset()
    with pytest.raises(kerasrec.OptionError, match="`model` comes first"):
        kerasrec.evaluate(dataset, len)
    with pytest.raises(kerasrec.OptionError, match="takes one dataset, and got 2"):
        kerasrec.evaluate(len, [dataset, dataset])
