import numpy as np
import pytest
from sklearn import metrics

import kerasrec
from kerasrec import features
from tests.evaluation.lookups import in_turn, looking_up, rows_of

# A usual column, one with a small spread about a large mean, and one that is constant.
TRUTH = np.random.default_rng(0).normal((0, 1e6, 7), (3, 1, 0), (30, 3)).astype(np.float32)
GUESS = (TRUTH + np.random.default_rng(1).normal(0, 0.5, TRUTH.shape)).astype(np.float32)


def reference(truth, guess):
    truth, guess = truth.astype(float), guess.astype(float)
    return {
        "mae": metrics.mean_absolute_error(truth, guess),
        "rmse": metrics.root_mean_squared_error(truth, guess),
        "r2": metrics.r2_score(truth, guess),
    }


class Sizes(kerasrec.TextRegressionBuilder):
    value_names = ("width", "weight", "legs")

    def generate(self, split):
        yield from ({"text": "a table", "value": row} for row in TRUTH)


def test_figures_of_several_values_are_those_of_scikit_learn():
    result = kerasrec.evaluate(in_turn(GUESS, 8), Sizes, batch_size=8)
    assert result.metrics == pytest.approx(reference(TRUTH, GUESS))
    for column, name in enumerate(Sizes.value_names):
        assert result.per_class[name] == pytest.approx(
            reference(TRUTH[:, column], GUESS[:, column])
        )
    assert result.confusion is None
    worst = np.abs(GUESS - TRUTH).mean(axis=1).argmax()
    assert result.mistakes[0] == {
        "id": f"train/{worst}",
        "value": GUESS[worst],
        "truth": TRUTH[worst],
    }
    assert np.array_equal(result._findings.scores[0].points["legs"], [TRUTH[:, 2], GUESS[:, 2]])


def test_one_value_may_come_as_a_column_and_no_other_shape_is_broadcast():
    dataset = rows_of({"price": features.Tensor(())}, {"price": TRUTH[:, 0].tolist()}).as_dataset()
    for outputs in (GUESS[:, 0], GUESS[:, :1]):
        result = kerasrec.evaluate(looking_up(outputs), dataset)
        assert result.metrics == pytest.approx(reference(TRUTH[:, 0], GUESS[:, 0]))
        assert type(result.mistakes[0].value) is float
    assert len(kerasrec.evaluate(looking_up(TRUTH[:, 0]), dataset).mistakes) == 0
    with pytest.raises(kerasrec.OptionError, match=r"shape \[B, 3\]\. Give values of shape \[B\]"):
        kerasrec.evaluate(looking_up(GUESS), dataset)
    with pytest.raises(kerasrec.OptionError, match="NaN or infinity"):
        kerasrec.evaluate(looking_up(np.full(30, -np.inf)), dataset)
