"""Fits the texts of a finished store again, for a fold or for a combination."""

from typing import Any

import numpy as np

from kerasrec.core.splits import TRAIN
from kerasrec.features.joining import Part
from kerasrec.features.reading import StoreReader
from kerasrec.features.text import FittedText, Text, usual_length
from kerasrec.features.tokenizers import UNKNOWN_ID
from kerasrec.pipeline.joined_store import JoinedStore
from kerasrec.preparing.class_choice import LIKE
from kerasrec.preparing.source import Source
from kerasrec.records.store import Store


def train_numbers(store: Store) -> np.ndarray:
    whole = store.numbers(TRAIN) if TRAIN in store.manifest.splits else range(0)
    return np.arange(whole.start, whole.stop)


def refitted(reader: StoreReader, numbers: np.ndarray, source: Source) -> StoreReader:
    """The same records under the same numbers, with each text fitted on `numbers` alone.

    Args:
        source: What made the store, whose options limit a vocabulary and a length.
    """
    texts = text_settings(reader, source)
    if not any(each.layout["max_length"] for each in reader.features if each.name in texts):
        return reader
    return StoreReader(JoinedStore([Part("", reader, numbers, texts)]))


def text_settings(reader: StoreReader, source: Source) -> dict[str, Text]:
    """The `max_tokens` and `max_length` that were asked for each text, by its name.

    There are none for data that was made `like` other data, whose ids must stay.
    """
    if isinstance(reader.store, JoinedStore):
        return {j.entry.name: j.text_settings for j in reader.store.joins if j.text_settings}
    if source.options.get(LIKE):
        return {}
    settings: dict[str, Any] = {}
    for feature in (each for each in reader.features if isinstance(each, FittedText)):
        if feature.prefix and hasattr(source.users_builder, "inputs"):
            settings[feature.name] = source.schema.features[feature.name]
        elif "max_tokens" in source.options:
            asked = {key: source.options[key] for key in ("max_tokens", "max_length")}
            settings[feature.name] = Text(**asked)
        else:
            settings[feature.name] = _settings_shown(reader, feature)
    return settings


def _settings_shown(reader: StoreReader, feature: FittedText) -> Text:
    """A store may not say what was asked, but a limit shows wherever it made a difference."""
    train, text = train_numbers(reader.store), Text()
    is_sized = len(train) and reader.sized == feature.name
    if not is_sized or feature.max_length != usual_length(reader.store.index["size"][train]):
        text.max_length = feature.max_length
    if "max_tokens" in feature.entry.settings:
        text.max_tokens = feature.entry.settings["max_tokens"]
    elif feature.tokenizer and not feature.definition:
        sides, blocks = getattr(feature, "sides", [feature]), reader.store.blocks(train)
        ids = (
            side.tokenize([each.decode() for each in parsed[side.name]], None).ids
            for parsed in map(reader.whole, blocks)
            for side in sides
        )
        size = feature.layout["vocabulary_size"]
        if size >= text.max_tokens or any(UNKNOWN_ID in each for each in ids):
            text.max_tokens = size
    return text
