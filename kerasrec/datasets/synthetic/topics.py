"""Synthetic short texts on four topics."""

import random
from collections.abc import Iterator
from typing import Any

from kerasrec.core import seeds
from kerasrec.core.source_options import TextOptions
from kerasrec.datasets.synthetic.base import SyntheticSource

_TOPIC_WORDS = {
    "cooking": "oven simmer garlic flour recipe butter roast pan dough salt soup bake onion sauce",
    "finance": "bond market shares profit bank loan budget tax invest rate debt audit fund price",
    "space": "orbit rocket comet galaxy lunar probe launch star planet crater solar moon nebula",
    "sport": "goal coach league match score team referee sprint medal racket season pitch trophy",
}
_COMMON_WORDS = (
    "the a of and to in on with for after before new old big small first last today yesterday "
    "people said report week year very more less good bad about again still nearly plan result"
)


class Topics(SyntheticSource, TextOptions):
    """Synthetic bags of words on four topics: 4,000 train, 500 validation and 500 test texts."""

    name = "topics"
    tasks = ("text_classification",)
    counts = {"train": 4000, "validation": 500, "test": 500}

    def read(self, part: str) -> Iterator[dict[str, Any]]:
        rng = random.Random(seeds.derive(self.name, part))
        words = {topic: text.split() for topic, text in _TOPIC_WORDS.items()}
        any_topic = [word for group in words.values() for word in group]
        common = _COMMON_WORDS.split()
        for number in range(self.counts[part]):
            topic = list(words)[number % len(words)]
            # Words of other topics stray in, so no single word gives the answer.
            pools = rng.choices([words[topic], any_topic, common], [3, 2, 5], k=rng.randint(8, 24))
            text = " ".join(rng.choice(pool) for pool in pools)
            yield {"text": f"{text.capitalize()}.", "label": topic}
