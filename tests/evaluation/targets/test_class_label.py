import numpy as np
import pytest
from sklearn import metrics

import kerasrec
from kerasrec import features
from tests.evaluation.lookups import looking_up, rows_of

NAMES = [*"abcdef"]
# "e" is only guessed, "d" is only true, and "f" is neither.
TRUTH = np.random.default_rng(0).integers(0, 4, 45)
LOGITS = np.random.default_rng(1).normal(0, 2, (45, 6)) + 3 * np.eye(6)[TRUTH]
LOGITS[:, [3, 5]] = -30
SHARES = np.exp(LOGITS) / np.exp(LOGITS).sum(axis=1, keepdims=True)
GUESS = LOGITS.argmax(axis=1)


@pytest.fixture(scope="module")
def six():
    builder = rows_of({"label": features.ClassLabel(NAMES)}, {"label": TRUTH.tolist()})
    return builder.as_dataset(batch_size=8, label_mode="categorical")


@pytest.fixture(scope="module")
def two():
    builder = rows_of({"label": features.ClassLabel(["no", "yes"])}, {"label": [0, 1, 1, 0, 1]})
    return builder.as_dataset(batch_size=2, label_mode="binary")


@pytest.mark.parametrize("outputs", [LOGITS, SHARES, np.log(SHARES), SHARES.astype(np.float16)])
def test_figures_are_those_of_scikit_learn(six, outputs):
    result = kerasrec.evaluate(looking_up(outputs), six)
    assert result.metrics == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(TRUTH, GUESS),
            "macro_f1": metrics.f1_score(TRUTH, GUESS, average="macro"),
        }
    )
    assert np.array_equal(result.confusion, metrics.confusion_matrix(TRUTH, GUESS, labels=range(6)))
    each = metrics.precision_recall_fscore_support(TRUTH, GUESS, labels=range(6), zero_division=0)
    assert [*result.per_class] == NAMES
    assert np.allclose([[*own.values()] for own in result.per_class.values()], np.transpose(each))
    assert [each.score for each in result.mistakes] == pytest.approx(
        sorted(SHARES.max(axis=1)[GUESS != TRUTH], reverse=True), abs=1e-3
    )


def test_a_mistake_names_its_example_its_guess_and_its_truth(six):
    result = kerasrec.evaluate(looking_up(LOGITS), six)
    (scores,) = result._findings.scores
    for answer, number, is_confident, *_ in scores.mistakes:
        assert answer.id == str(number)
        assert (answer.label, answer.truth) == (NAMES[GUESS[number]], NAMES[TRUTH[number]])
        assert is_confident == (SHARES[number].max() >= 0.9)
    assert {each.is_confident for each in scores.mistakes} == {True, False}


def test_curves_lie_on_those_of_scikit_learn(six):
    curves = kerasrec.evaluate(looking_up(LOGITS), six)._findings.scores[0].curves
    assert [*curves] == NAMES[:4]
    precision, recall, _ = metrics.precision_recall_curve(TRUTH == 1, SHARES[:, 1])
    ours = {*zip(*np.round(curves["b"], 9), strict=True)}
    assert len(ours) > 10
    assert ours <= {*zip(recall.round(9), precision.round(9), strict=True)}


@pytest.mark.parametrize(
    "outputs", [[[0.2], [0.7], [0.4], [0.1], [0.9]], [0.2, 0.7, 0.4, 0.1, 0.9], [-1, 3, -2, -5, 1]]
)
def test_one_output_chooses_between_two_classes(two, outputs):
    assert kerasrec.evaluate(looking_up(outputs), two).confusion.tolist() == [[2, 0], [1, 2]]


def test_a_late_batch_that_proves_logits_changes_the_reading_of_the_earlier_ones(two):
    result = kerasrec.evaluate(looking_up([0.2, 0.2, 0.2, 0.2, 4.0]), two)
    assert result.confusion.tolist() == [[0, 2], [0, 3]]
    assert result.mistakes[0].score == pytest.approx(1 / (1 + np.exp(-0.2)))


@pytest.mark.parametrize(
    ("outputs", "words"),
    [
        (LOGITS[:, :5], r"shape \[B, 5\]\. There are 6 classes.*like="),
        (GUESS, r"shape \[B\]"),
        (np.where(np.arange(45)[:, None] == 41, np.nan, LOGITS), "NaN or infinity .* '41'"),
        (np.full((45, 6), np.inf), "NaN or infinity"),
        (np.array(NAMES)[GUESS], "values such as"),
    ],
)
def test_outputs_that_do_not_fit_are_refused(six, outputs, words):
    with pytest.raises(kerasrec.OptionError, match=words):
        kerasrec.evaluate(looking_up(outputs), six)
