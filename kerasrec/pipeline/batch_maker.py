"""All that stands between stored values and a model's batch, as one value."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from kerasrec.augment.chain import Partner, check_without_image, run_without_image
from kerasrec.augment.scene import Example
from kerasrec.core.pipeline_options import PipelineOptions
from kerasrec.features.feature import Arrays, Fitted, active_steps, strings
from kerasrec.features.image import ImageBatcher
from kerasrec.features.pins import task_of
from kerasrec.features.reading import example_maker, parse_example


class BatchMaker:
    """The fitted features under one set of options: classes, vocabularies, sizes and steps.

    It knows nothing of a store, an order or a cache. It is the side of the `Preprocessor` that
    the pipeline uses, and is not public.

    Attributes:
        steps: Those that run.
        batchers: One for each input and then each target.
        images: The batchers of the images.
        chains: The steps for each image that is no flat vector, by its name.
        fields: The arrays of a batch, by name.
        is_random: Whether those depend on the examples' seeds.
        is_heavy: Whether each example takes Python work of its own.
        mixes: Whether a step asks for other examples.
    """

    def __init__(self, features: Sequence[Fitted], options: PipelineOptions) -> None:
        self.features, self.options, self.steps = features, options, active_steps(options)
        chains = {
            f.name: f.chain(_own_options(f, options), [o for o in features if o is not f])
            for f in features
        }
        self.chains = {name: chain for name, chain in chains.items() if chain}
        first = next(iter(self.chains.values()), None)
        if first is None:
            check_without_image([*options.augment, *options.preprocess])
        self.batchers = [
            each.batcher(options, chains[each.name] or (None if each.is_image else first))
            for each in features
        ]
        self.images = [each for each in self.batchers if isinstance(each, ImageBatcher)]
        self.fields = {name: field for each in self.batchers for name, field in each.fields.items()}
        self.is_random = first.is_random if first else bool(self.steps)
        self.is_heavy = bool(self.steps) or not all(each.is_as_stored for each in self.batchers)
        self.mixes = bool(first and first.mixes)

    @property
    def task(self) -> str:
        """The task's name, which the features tell."""
        return task_of([each.entry for each in self.features])

    @property
    def bytes_in_hand(self) -> int:
        """About what making one example takes, with those that are mixed into it."""
        examples = math.prod(step.partners + 1 for step in self.steps)
        return examples * sum(each.bytes_in_hand for each in self.batchers)

    def parse(self, serialized: Any) -> dict[str, Any]:
        """Parses a vector of records by native ops; unless `is_heavy`, straight into `fields`."""
        specs = [each.spec(for_rows=not self.is_heavy) for each in self.batchers]
        spec = {key: kind for each in specs for key, kind in each.items()}
        if self.is_heavy:
            return parse_example(serialized, strings("id") | spec)
        parsed = parse_example(serialized, spec)
        return {name: rows for each in self.batchers for name, rows in each.rows(parsed).items()}

    def preparer(self, parsed: Arrays) -> Callable[[int], Example]:
        """Gives examples after the leading fixed steps. A JPEG may still be undecoded."""
        decode = example_maker(parsed, (each.getters(parsed) for each in self.batchers))
        return lambda position: self.prepared(decode(position))

    def prepared(self, example: Example) -> Example:
        for chain in self.chains.values():
            example = chain.prepare(example)
        return example

    def assemble(
        self, examples: Iterable[Example], seeds: Sequence[int], partner: Partner, images: Arrays
    ) -> Arrays:
        """Finishes and stacks prepared examples. The chains draw into `images`."""
        for name, chain in self.chains.items():
            examples = chain.run(examples, seeds, images[name], partner)
        if self.steps and not self.chains:
            pairs = zip(examples, seeds, strict=True)
            examples = (run_without_image(self.steps, self.features, *pair) for pair in pairs)
        finished = list(examples)
        arrays = [each.collate(finished) for each in self.batchers]
        return images | {name: array for each in arrays for name, array in each.items()}

    def element(self, tensors: Mapping[str, Any]) -> Any:
        """What the model gets, from tensors of `fields` with any leading dimensions."""
        return self.packed({each.name: each.finish(tensors) for each in self.batchers})

    def packed(self, values: Mapping[str, Any]) -> Any:
        """`(inputs, targets)`, or the inputs alone. One feature is bare, and several are a dict."""
        roles = [{name: values[name] for name in names} for names in self._names_by_role()]
        parts = tuple(role if len(role) > 1 else next(iter(role.values())) for role in roles)
        return parts if len(parts) > 1 else parts[0]

    def unpacked(self, element: Any) -> dict[str, Any]:
        """Each feature's part of what `packed` gives."""
        roles = self._names_by_role()
        values: dict[str, Any] = {}
        for names, part in zip(roles, element if len(roles) > 1 else [element], strict=True):
            values |= part if len(names) > 1 else {names[0]: part}
        return values

    def _names_by_role(self) -> list[list[str]]:
        roles = ([f.name for f in self.features if f.entry.is_target == role] for role in (0, 1))
        return [names for names in roles if names]


def _own_options(feature: Fitted, options: PipelineOptions) -> PipelineOptions:
    """Data that is made `like` images of several sizes has each one's size in its entry."""
    size = None if options.image_size else feature.entry.settings.get("size")
    return options.model_copy(update={"image_size": tuple(size)}) if size else options
