"""Where a pipeline's time goes, and whether a model waits for it."""

import dataclasses
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from kerasrec import augment, loading
from kerasrec.augment.scene import Example
from kerasrec.core.errors import printable
from kerasrec.core.machine import usable_cores
from kerasrec.interop.tracebacks import public_entry
from kerasrec.pipeline.batching import Pipeline
from kerasrec.pipeline.datasets import dataset_of
from kerasrec.pipeline.loader import decoded
from kerasrec.tuning import trials

Result = TypeVar("Result")

_SECONDS_A_TRIAL = 1.0
# Training waits if it is this much slower than on a batch that is always ready.
_NOTICEABLE_WAIT = 0.1
_READING = ("fetch", "parse", "decode")


@dataclasses.dataclass(frozen=True)
class Profile:
    """What `profile` measured. Rates are examples a second.

    Attributes:
        stages: Seconds an example on one core, without the cache, for each stage and step.
        later_stages: The same in later epochs, less the work that the cache saves.
        uncached_rate: The pipeline alone, as in the first epoch.
        input_rate: The pipeline alone, in later epochs.
        cached_share: The share of the examples that the cache will hold.
        model_rate: The model alone, on a batch that is always ready.
        training_rate: The model fed by the pipeline.
        waits_on_input: Whether the pipeline slows training by over a tenth; None with no model.
        option: The option that would help most, if any would.
        advice: What to do with it.
    """

    stages: dict[str, float]
    later_stages: dict[str, float]
    uncached_rate: float
    input_rate: float
    cached_share: float
    model_rate: float | None
    training_rate: float | None
    waits_on_input: bool | None
    option: str | None
    advice: str

    def __repr__(self) -> str:
        width = max(map(len, self.stages))
        lines = [
            "Time for one example on one core:",
            f"  {'':<{width}} {'first epoch':>18} {'later epochs':>18}",
            *(
                f"  {name:<{width}} {_cell(self.stages, name)} {_cell(self.later_stages, name)}"
                for name in self.stages
            ),
        ]
        lines.append(
            f"Input alone: {self.uncached_rate:,.0f} examples/s in the first epoch, "
            f"{self.input_rate:,.0f} later ({self.cached_share:.0%} cached)."
        )
        if self.model_rate is not None:
            verdict = "waits" if self.waits_on_input else "does not wait"
            lines.append(
                f"Model alone: {self.model_rate:,.0f} examples/s. With this input: "
                f"{self.training_rate:,.0f}. Training {verdict} on input."
            )
        return printable("\n".join([*lines, self.advice]))


def _cell(stages: dict[str, float], name: str) -> str:
    share = stages[name] / (sum(stages.values()) or 1)
    return f"{stages[name] * 1e6:>10,.1f} us {share:>4.0%}"


@public_entry
def profile(source: loading.Source, model: Any = None, **options: Any) -> Profile:
    """Times each stage of a pipeline on a sample, and names the option that would help most.

    Args:
        source: As for `load`.
        model: A compiled Keras model, to learn whether it waits on input. It is left as it was.
        **options: As for `load`.

    Returns:
        The times and rates, which print as a table with a line of advice.

    Example:
        ```python
        print(kerasrec.profile("shapes", augment=kerasrec.augment.RandomFlip()))
        ```
    """
    bench = trials.Bench(source, options)
    stages, reusable = _stage_times(bench.pipeline(cache=False))
    uncached_rate = trials.input_rate(bench.pipeline(cache=False), _SECONDS_A_TRIAL)
    pipeline = bench.warm_pipeline()
    cached_share = pipeline.loader.cached / len(pipeline.numbers)
    later = {name: max(t - cached_share * reusable.get(name, 0), 0) for name, t in stages.items()}
    input_rate = trials.input_rate(pipeline, _SECONDS_A_TRIAL)

    model_rate = training_rate = waits = None
    if model is not None:
        dataset, size = dataset_of(bench.warm_pipeline()), pipeline.sampler.batch_size
        ready = tf.data.Dataset.from_tensors(next(iter(dataset))).repeat()
        with trials.Loan(model) as loan:
            model_rate = trials.training_rate(loan, ready, size, 2 * _SECONDS_A_TRIAL)
            training_rate = trials.training_rate(loan, dataset, size, 2 * _SECONDS_A_TRIAL)
        # A pipeline many times faster than the model cannot be the cause of a gap: that is noise.
        is_slower = training_rate < (1 - _NOTICEABLE_WAIT) * model_rate
        waits = is_slower and _NOTICEABLE_WAIT * input_rate < model_rate
    if waits is False:
        option, advice = None, "No input option would help much: the model sets the pace."
    else:
        option, advice = _advice(bench, later, input_rate)
    rates = (uncached_rate, input_rate, cached_share, model_rate, training_rate)
    return Profile(stages, later, *rates, waits, option, advice)


def _stage_times(pipeline: Pipeline) -> tuple[dict[str, float], dict[str, float]]:
    """Seconds an example for each stage, and the part of that which a cached example is spared."""
    loader, size = pipeline.loader, pipeline.sampler.batch_size
    spent: defaultdict[str, float] = defaultdict(float)
    steps: dict[str, float] = {}
    fixed_steps: defaultdict[str, float] = defaultdict(float)

    def timed(name: str, work: Callable[..., Result], *arguments: Any) -> Result:
        started, in_steps = time.perf_counter(), sum(steps.values())
        result = work(*arguments)
        spent[name] += time.perf_counter() - started - (sum(steps.values()) - in_steps)
        return result

    def run(numbers: np.ndarray) -> None:
        records = timed("fetch", pipeline.store.read, numbers)
        parsed = timed("parse", pipeline.reader.parsed, records, loader.traced_parse)
        seeds = pipeline.seeds(0, numbers)
        if loader.is_heavy and pipeline.reader.has_image:
            before = dict(steps)
            prepared = map(
                timed("decode", loader.preprocessor.preparer, parsed), range(len(numbers))
            )
            examples: list[Example] = timed("decode", list, map(decoded, prepared))
            for name, seconds in steps.items():
                fixed_steps[name] += seconds - before.get(name, 0)
            arrays = timed(
                "stack",
                loader.assemble,
                examples,
                len(examples),
                seeds,
                lambda rng: examples[rng.integers(len(examples))],
            )
        else:
            arrays = timed("steps" if loader.is_heavy else "decode", loader.convert, parsed, seeds)
        timed("stack", loader.finished, arrays)

    # Light examples are handled in large blocks, and heavy ones a batch at a time.
    blocks = np.array_split(
        pipeline.numbers, len(pipeline.numbers) // size if loader.is_heavy else 4
    )
    run(blocks[0])
    spent.clear()
    for chain in loader.preprocessor.chains.values():
        chain.timings = steps
    for block in filter(len, blocks):
        run(block)
    stack = spent.pop("stack")
    ordered = {**spent, **steps, "stack": stack}
    stages = {name: max(seconds, 0) / len(pipeline.numbers) for name, seconds in ordered.items()}
    if not loader.is_random:
        return stages, {name: stages[name] for name in stages.keys() - {"stack"}}
    reusable = {name: seconds / len(pipeline.numbers) for name, seconds in fixed_steps.items()}
    return stages, reusable | {name: stages[name] for name in stages.keys() & _READING}


def _advice(
    bench: trials.Bench, later: dict[str, float], input_rate: float
) -> tuple[str | None, str]:
    """It goes by later epochs, where training spends nearly all of its time."""
    pipeline = bench.whole
    options, loader = pipeline.options, pipeline.loader
    costs = {name: seconds for name, seconds in later.items() if name not in _READING}
    costs["reading"] = sum(later.get(name, 0) for name in _READING)
    worst = max(costs, key=costs.__getitem__)

    if options.parallelism and options.parallelism < usable_cores() and loader.is_heavy:
        return "parallelism", f"Leave `parallelism` out, to use all {usable_cores()} cores."
    if worst == "reading" and options.streaming:
        return "streaming", "A stream is read anew each epoch. streaming=False allows a cache."
    if worst == "reading" and options.cache is False:
        return "cache", 'Reading and decoding cost most. Pass cache="auto" to do them once.'
    if worst == "reading" and pipeline.reader.has_image and loader.is_heavy:
        image = max(loader.preprocessor.images, key=lambda each: each.feature.mean_pixels)
        side = max(image.fields[image.name].shape[:2])
        if image.feature.mean_pixels > (2 * side) ** 2:
            return (
                "max_side",
                f"The images are far larger than a batch's. Pass max_side={2 * side}.",
            )
        if options.cache not in ("disk", "persistent"):
            return "cache", 'The decoded images do not all fit in memory. Try cache="disk".'
    if worst not in ("reading", "resample", "stack"):
        return _step_advice(pipeline, worst)
    # What the stages do not account for is tf.data's cost of handing over each batch.
    is_mostly_overhead = not loader.is_heavy and sum(later.values()) * input_rate < 0.5
    if not is_mostly_overhead and options.dtype != "uint8" and bench.could_be_uint8():
        return "dtype", 'Later epochs mostly move pixels. dtype="uint8" is a quarter of the bytes.'
    if not loader.is_heavy:
        return "batch_size", "Each batch has a fixed cost. A larger `batch_size` spreads it."
    return (
        "image_size",
        "The pipeline is lean. Only a smaller `image_size` or more cores will help.",
    )


def _step_advice(pipeline: Pipeline, name: str) -> tuple[str, str]:
    options = pipeline.options
    augmenting = options.augment if options.training else []
    if not pipeline.reader.has_image:
        option = "augment" if augmenting else "preprocess"
        return option, f"In later epochs, tokenising and the functions in `{option}` cost most."
    option = "augment" if any(step.name == name for step in augmenting) else "preprocess"
    if not any(step.name == name for step in (*augmenting, *options.preprocess)):
        return "image_size", "In later epochs, resizing costs most. A smaller `image_size` helps."
    remedy = "Drop it" if name in augment.__all__ else "Drop it, or use a built-in step for it"
    return option, f"In later epochs, {name} in `{option}` costs most. {remedy}."
