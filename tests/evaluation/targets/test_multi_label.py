import numpy as np
import pytest
from sklearn import metrics

import kerasrec
from kerasrec import features
from tests.evaluation.lookups import looking_up, rows_of

NAMES = [*"abcde"]
TRUTH = np.random.default_rng(0).random((40, 5)) < [0.5, 0.3, 0.2, 0, 0]
LOGITS = np.random.default_rng(1).normal(-1, 2, (40, 5)) + 2 * TRUTH - [0, 0, 0, 0, 20]
SHARES = 1 / (1 + np.exp(-LOGITS))


@pytest.fixture(scope="module")
def dataset():
    labels = [np.flatnonzero(row).tolist() for row in TRUTH]
    builder = rows_of({"tags": features.MultiLabel(NAMES)}, {"tags": labels})
    return builder.as_dataset(batch_size=16)


@pytest.mark.parametrize("outputs", [LOGITS, SHARES])
@pytest.mark.parametrize("threshold", [0.5, 0.2])
def test_figures_are_those_of_scikit_learn(dataset, outputs, threshold):
    result = kerasrec.evaluate(looking_up(outputs), dataset, threshold=threshold)
    guess = threshold < SHARES
    for average in ("micro", "macro"):
        expected = metrics.f1_score(TRUTH, guess, average=average, zero_division=0)
        assert result.metrics[f"{average}_f1"] == pytest.approx(expected)
    assert np.array_equal(result.confusion, metrics.multilabel_confusion_matrix(TRUTH, guess))
    each = metrics.precision_recall_fscore_support(TRUTH, guess, zero_division=0)
    assert np.allclose([[*own.values()] for own in result.per_class.values()], np.transpose(each))

    errors = (np.abs(SHARES - TRUTH) * (guess != TRUTH)).sum(axis=1)
    worst_first = np.argsort(-errors)[: np.count_nonzero(errors)]
    assert [int(each.id) for each in result.mistakes] == worst_first.tolist()
    worst, number = result.mistakes[0], worst_first[0]
    assert worst.truth == [*np.compress(TRUTH[number], NAMES)]
    assert sorted(worst.labels) == [*np.compress(guess[number], NAMES)]
    assert worst.scores == pytest.approx([SHARES[number, NAMES.index(n)] for n in worst.labels])


def test_a_score_at_the_threshold_is_not_chosen(dataset):
    outputs = np.full((40, 5), 0.3, np.float32)
    assert (
        not kerasrec.evaluate(looking_up(outputs), dataset, threshold=0.3).confusion[..., 1].any()
    )


@pytest.mark.parametrize("threshold", [1.5, "0.5", None, True, np.nan])
def test_a_threshold_is_a_probability(dataset, threshold):
    with pytest.raises(kerasrec.OptionError, match="`threshold` is a number from 0 to 1"):
        kerasrec.evaluate(looking_up(SHARES), dataset, threshold=threshold)
