import keras
import numpy as np
import pytest

import kerasrec
from kerasrec.preparing.fingerprint import digest
from tests.fresh_process import result_of

HALF_READ = []


def trained():
    keras.utils.set_random_seed(0)
    builder = kerasrec.builder("topics")
    train, test = builder.as_dataset(["train", "test"], batch_size=48)
    model = keras.Sequential(
        [
            keras.Input((builder.info.max_length,), dtype="int32"),
            keras.layers.Embedding(builder.info.vocabulary_size, 16),
            keras.layers.GlobalAveragePooling1D(),
            keras.layers.Dense(4, activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy", metrics=["acc"])
    weights = builder.info.class_weights
    model.fit(train, epochs=3, class_weight=weights, validation_data=test, verbose=0)
    labels = [each["label"] for each in builder.examples("test")]
    result = {
        "steps": int(model.optimizer.iterations.numpy()),
        "evaluated": model.evaluate(test, verbose=0)[1],
        "predicted": float(np.mean(model.predict(test, verbose=0).argmax(1) == labels)),
    }

    before = [each.copy() for each in model.get_weights()]
    kerasrec.autotune(model, "topics", time_budget=1)
    result["untouched"] = all(map(np.array_equal, before, model.get_weights()))
    result["steps after autotune"] = int(model.optimizer.iterations.numpy())

    steps = ["RandomFlip", {"albumentations.Affine": {"rotate": [-20, 20], "p": 1}}]
    threads = 1 if keras.backend.backend() == "jax" else 4
    options = {"augment": steps, "seed": 7, "parallelism": threads}
    batches = list(kerasrec.load("shapes_detection", "test", training=True, **options))
    result["batches"] = digest(batches)
    # The process must exit cleanly with OpenCV still at work for this iterator.
    HALF_READ.append(iter(kerasrec.load("shapes_detection", image_size=640, **options)))
    next(HALF_READ[0])
    return result


def test_fit_evaluate_predict_and_a_clean_exit_on_both_back_ends():
    results = [result_of(trained, backend=backend) for backend in ("tensorflow", "jax")]
    for result in results:
        assert result["steps"] == result["steps after autotune"] == 3 * 84
        assert 0.85 < result["evaluated"] < 1
        assert result["predicted"] == pytest.approx(result["evaluated"])
        assert result["untouched"]
    assert results[0]["batches"] == results[1]["batches"]
