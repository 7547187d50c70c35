"""What trials make of errors, and what they cost and leave behind, on both back ends."""

import keras
import pytest
import tensorflow as tf

import kerasrec
from kerasrec.interop.op_errors import is_out_of_memory
from kerasrec.tuning import autotuning as tuning
from kerasrec.tuning import profiling, trials
from tests.fresh_process import result_of
from tests.numbered import Numbered, fit, numbered, small_model, state_of


def internal(message):
    return tf.errors.InternalError(None, None, message)


def exhausted(message):
    return tf.errors.ResourceExhaustedError(None, None, message)


def raised_during(first, second):
    second.__context__, second.__suppress_context__ = first, True
    return second


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        exhausted("OOM when allocating tensor with shape[64,512]"),
        exhausted("failed to allocate memory"),
        internal("Failed copying input tensor from CPU:0 to GPU:0: Dst tensor is not initialized."),
        internal("Profiling failure on CUDNN engine eng0{}: UNKNOWN: CUDNN_STATUS_ALLOC_FAILED"),
        internal("CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
        internal("CUDNN failed to allocate the scratch space for the runner"),
        internal("failed to create cublas handle: CUBLAS_STATUS_ALLOC_FAILED"),
        internal("failed to create cublas handle: the resource allocation failed"),
        internal("Failed to allocate scratch buffer for device 0"),
        RuntimeError("INTERNAL: Failed to load in-memory CUBIN: CUDA_ERROR_OUT_OF_MEMORY"),
        ValueError("RESOURCE_EXHAUSTED: Failed to allocate request for 1.00GiB"),
        raised_during(MemoryError(), TypeError("a variable has no value")),
    ],
)
def test_memory_that_ran_out_is_recognised(error):
    assert is_out_of_memory(error)


@pytest.mark.parametrize(
    "error",
    [
        internal("Src tensor is not initialized."),
        internal("CUDNN_STATUS_BAD_PARAM"),
        internal("CUBLAS_STATUS_NOT_SUPPORTED"),
        internal("Failed to get convolution algorithm. This is probably because cuDNN failed"),
        exhausted("cache/0.bin; No space left on device"),
        exhausted("train-00000.tfrecord; Too many open files"),
        internal('Detected at\n  File "a.py", line 1, in f\n    retry(MemoryError)\nBad shapes'),
        ValueError("Incompatible shapes in the zoom layer"),
    ],
)
def test_other_errors_are_not_taken_for_it(error):
    assert not is_out_of_memory(error)


def watched_model(failure=None, largest=4096):
    """A model that lists the input of each trace of its step, and fails on large batches."""
    traces = []

    class Watched(keras.Sequential):
        def train_step(self, *arguments):
            images = arguments[-1][0]
            traces.append(f"{images.shape[0]} {keras.backend.standardize_dtype(images.dtype)}")
            # TensorFlow leaves the size open once it has seen two.
            if (images.shape[0] or largest) > largest:
                raise failure
            return super().train_step(*arguments)

    model = Watched([keras.Input((4, 4, 3)), *small_model().layers])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model, traces


def test_an_error_that_the_caller_is_handling_is_no_cause():
    model, _ = watched_model(ValueError("a wrong shape"), largest=0)
    try:
        raise MemoryError
    except MemoryError:
        with pytest.raises(kerasrec.KerasrecError, match=r"cannot train.*a wrong shape"):
            kerasrec.autotune(model, Numbered)


def test_profile_does_not_blame_the_shapes_when_memory_runs_out(monkeypatch):
    monkeypatch.setattr(profiling, "_SECONDS_A_TRIAL", 0.01)
    model, _ = watched_model(ValueError("RESOURCE_EXHAUSTED: Out of memory"), largest=0)
    with pytest.raises(ValueError, match=r"^RESOURCE_EXHAUSTED"):
        kerasrec.profile(Numbered, model)


def test_a_failing_library_means_memory_only_after_a_smaller_batch_worked(monkeypatch):
    def training_rate(loan, dataset, batch_size, seconds):
        if batch_size > largest:
            raise internal("Failed to get convolution algorithm.")
        return batch_size

    monkeypatch.setattr(trials, "training_rate", training_rate)
    monkeypatch.setattr(tuning, "dataset_of", lambda feed: feed)
    largest = 32
    assert kerasrec.autotune(small_model(), Numbered, time_budget=1e6)["batch_size"] == 32
    largest = 16
    with pytest.raises(tf.errors.InternalError):
        kerasrec.autotune(small_model(), Numbered, time_budget=1e6)


def tuned():
    # The budget then ends no search, and each trial takes its fewest steps.
    tuning._TRIALS_PLANNED, profiling._SECONDS_A_TRIAL = 1e12, 0.01
    fixed = {"time_budget": 1e6, "dtype": "float32"}
    seen = {}

    def run(name, model, traces, work):
        optimizer, step, built = model.optimizer, model.train_function, model.optimizer.built
        before = state_of(model)
        traces.clear()
        work()
        seen[name] = {
            "traces": list(traces),
            "untouched": [
                model.optimizer is optimizer and optimizer.built == built,
                model.train_function is step,
                state_of(model) == before,
            ],
        }

    model, traces = watched_model()
    fit(model, numbered(count=64))
    seen["one fit"] = list(traces)
    run("trained", model, traces, lambda: kerasrec.autotune(model, Numbered, batch_size=8, **fixed))
    model, traces = watched_model()
    run("new", model, traces, lambda: kerasrec.autotune(model, Numbered, batch_size=8, **fixed))
    run("profiled", model, traces, lambda: kerasrec.profile(Numbered, model, batch_size=8))

    model, traces = watched_model(internal("Dst tensor is not initialized."), largest=16)
    run("greedy", model, traces, lambda: seen.update(kerasrec.autotune(model, Numbered, **fixed)))
    fit(model, numbered(count=64))
    return seen | {"steps afterwards": int(model.optimizer.iterations.numpy())}


@pytest.fixture(scope="module", params=["tensorflow", "jax"])
def seen(request):
    return result_of(tuned, backend=request.param)


@pytest.mark.parametrize("way", ["new", "trained", "profiled"])
def test_trials_on_the_same_input_trace_no_more_than_one_fit(seen, way):
    # Older releases of Keras leave the size open from the start.
    assert set(seen["one fit"]) in ({"8 float32"}, {"None float32"})
    assert len(seen[way]["traces"]) <= len(seen["one fit"])


@pytest.mark.parametrize("way", ["new", "trained", "profiled", "greedy"])
def test_the_model_its_optimizer_and_its_step_are_left_as_they_were(seen, way):
    assert seen[way]["untouched"] == [True] * 3


def test_the_search_and_the_model_go_on_after_the_first_step_fails(seen):
    assert (seen["batch_size"], seen["steps afterwards"]) == (16, 8)
