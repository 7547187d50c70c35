import keras
import numpy as np
import pytest
from keras import layers

import kerasrec
from kerasrec import features
from kerasrec.interop.keras_models import gives_logits
from tests.evaluation.lookups import rows_of

KINDS, PRICES = np.array([0, 1, 1, 0, 1]), np.array([1.0, 2, 3, 4, 5])
PERFECT = {"kind": {"accuracy": 1, "macro_f1": 1}, "price": {"mae": 0, "rmse": 0, "r2": 1}}


@pytest.fixture(scope="module")
def listings():
    targets = {"price": features.Tensor(()), "kind": features.ClassLabel(["flat", "house"])}
    builder = rows_of(targets, {"price": PRICES.tolist(), "kind": KINDS.tolist()})
    return builder.as_dataset(batch_size=2)


@pytest.fixture(scope="module")
def kinds():
    builder = rows_of({"kind": features.ClassLabel(["flat", "house"])}, {"kind": KINDS.tolist()})
    return builder.as_dataset(batch_size=2)


def table(values, name=None):
    weights = np.reshape(values, (5, -1))
    return layers.Embedding(*weights.shape, weights=[weights], name=name)


@pytest.mark.parametrize(
    "model",
    [
        lambda n: {"kind": np.eye(2)[KINDS[n]], "price": PRICES[n], "more": None},
        lambda n: [PRICES[n], np.eye(2)[KINDS[n]]],
        lambda n: (PRICES[n].tolist(), keras.ops.convert_to_tensor(KINDS[n], "bfloat16")),
    ],
)
def test_each_target_has_its_figures_under_its_name(listings, model):
    result = kerasrec.evaluate(model, listings)
    assert result.metrics == PERFECT
    assert result.confusion["kind"].tolist() == [[2, 0], [0, 3]]
    assert result.per_class["kind"]["house"]["support"] == 3
    assert [*result.mistakes] == ["price", "kind"]
    assert "price_mae 0" in repr(result)


def test_a_keras_models_list_goes_by_the_names_of_its_outputs_as_in_fit(listings):
    number = keras.Input((), dtype="int32")
    model = keras.Model(number, [table(KINDS, "kind")(number), table(PRICES, "price")(number)])
    assert kerasrec.evaluate(model, listings).metrics == PERFECT
    assert kerasrec.evaluate(model, listings).metrics == PERFECT
    assert model.predict_function.experimental_get_tracing_count() == 1


@pytest.mark.parametrize(
    "form", [np.ndarray.tolist, list, lambda rows: [rows], lambda rows: {"logits": rows}]
)
def test_one_targets_outputs_may_be_wrapped_and_every_batch_is_full(kinds, form):
    sizes = []

    def model(numbers):
        sizes.append(len(numbers))
        return form(np.eye(2)[KINDS[numbers]])

    assert kerasrec.evaluate(model, kinds).metrics == PERFECT["kind"]
    assert sizes == [2, 2, 2]


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (lambda n: PRICES[n], "gave one output, and the data has the targets 'price', 'kind'"),
        (lambda n: {"kind": n, "cost": n}, "gave the outputs 'kind', 'cost'"),
        (lambda n: [n, n, n], "gave 3 outputs"),
        (lambda n: [PRICES, KINDS], "outputs for `price` .* 5 rows for a batch of 2"),
        (lambda n: [PRICES[n], None], "outputs for `kind` .* None"),
        ("model.keras", "keras.saving.load_model"),
    ],
)
def test_outputs_that_cannot_be_assigned_are_refused(listings, model, words):
    with pytest.raises(kerasrec.OptionError, match=words):
        kerasrec.evaluate(model, listings)


def test_a_keras_model_for_other_inputs_is_told_what_it_was_given(kinds):
    model = keras.Sequential([keras.Input((3, 3)), layers.Flatten(), layers.Dense(2)])
    with pytest.raises(kerasrec.OptionError, match=r"batch of int32 \[2\].*`like=`.*shape"):
        kerasrec.evaluate(model, kinds)


def test_small_outputs_of_a_linear_layer_are_logits(kinds):
    last = layers.Dense(1, kernel_initializer="ones")
    model = keras.Sequential([keras.Input((), dtype="int32"), table([0.2] * 5), last])
    assert kerasrec.evaluate(model, kinds).confusion.tolist() == [[0, 2], [0, 3]]


@pytest.mark.parametrize(
    ("ending", "loss", "expected"),
    [
        (lambda: [layers.Dense(2, "sigmoid")], None, False),
        (lambda: [layers.Dense(2), layers.Softmax(), layers.Activation("linear")], None, False),
        (lambda: [keras.Sequential([layers.Dense(2), layers.Reshape((2,))])], None, True),
        (lambda: [layers.Dense(2, "relu")], "binary_crossentropy", None),
        (lambda: [], keras.losses.BinaryCrossentropy(from_logits=True), True),
    ],
)
def test_the_last_layer_or_the_loss_tells_logits(ending, loss, expected):
    model = keras.Sequential([keras.Input((2,)), layers.Rescaling(2), *ending()])
    model.compile(loss=loss)
    assert gives_logits(model, None, "label") is expected
