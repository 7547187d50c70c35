"""What is asked of the frozen stores and checkpoint. Their answers are frozen, and so is this."""

import dataclasses
import json

import keras
import numpy as np
import tensorflow as tf

import kerasrec
from kerasrec import augment

_SEEDED = {"training": True, "seed": 7, "batch_size": 4, "repeat": 2}
_PHOTO_STEPS = [
    augment.RandomResizedCrop(16, scale=(0.3, 1)),
    augment.RandomFlip(),
    augment.ColorJitter(0.2, 0.2),
]
_BOX_FIELDS = {"extra_fields": ["masks", "area", "is_crowd", "frame"], "image_size": 32}
_PHOTOS = {
    "plain": {"training": False, "image_size": 16},
    "seeded": {**_SEEDED, "augment": _PHOTO_STEPS},
    "mixed": {**_SEEDED, "image_size": 16, "augment": augment.MixUp(), "label_mode": "categorical"},
}
_UNCHANGED = {"plain": {"training": False}, "seeded": _SEEDED}
_TOKENS = {**_UNCHANGED, "bucketed": {**_SEEDED, "length_buckets": [4]}}

# For each store, the pipeline options under which its train split is served.
SERVINGS = {
    "jpeg": {**_PHOTOS, "sharded": {**_SEEDED, "image_size": 16, "shard": (1, 2)}},
    "png": {**_PHOTOS, "grey": {"training": False, "image_size": 16, "channels": 1}},
    "floats": _UNCHANGED,
    "flat_vectors": _UNCHANGED,
    "masks_and_fields": {
        "plain": {"training": False, **_BOX_FIELDS},
        "seeded": {**_SEEDED, **_BOX_FIELDS, "augment": [augment.RandomCrop(32), _PHOTO_STEPS[1]]},
    },
    "in_place": _PHOTOS,
    "raw_strings": _UNCHANGED,
    "token_ids": _TOKENS,
    "characters": _TOKENS,
    "hugging_face": _TOKENS,
    "problems": {**_UNCHANGED, "streamed": {**_SEEDED, "streaming": True}},
}


def described(builder):
    """All that `info` says, and what the tokenizer makes of a new text, as JSON."""
    info = builder.info
    names = ("name", "task", "class_names", "vocabulary", "max_length", "details", "class_weights")
    found = {name: getattr(info, name) for name in names}
    found["splits"] = {name: dataclasses.asdict(split) for name, split in info.splits.items()}
    found["problems"] = [dataclasses.asdict(problem) for problem in info.problems]
    if info.vocabulary:
        found["encoded"] = builder.encode(["the red boat sails, unseen"]).tolist()
    return json.loads(json.dumps(found))


def arrays_of(builder, servings):
    """Every value of every example, and of every batch of each serving, by a name of its own."""
    found = {}
    for split in builder.info.splits:
        for number, example in enumerate(builder.examples(split)):
            found |= {f"examples {split} {number} {key}": each for key, each in example.items()}
    for name, options in servings.items():
        for step, (inputs, targets) in enumerate(builder.as_dataset("train", **options)):
            parts = {"x": inputs, **(targets if isinstance(targets, dict) else {"y": targets})}
            for key, tensor in parts.items():
                is_text = tensor.dtype == tf.string
                values = [each.decode() for each in tensor.numpy()] if is_text else tensor
                found[f"{name} {step} {key}"] = values
    return {name: np.asarray(value) for name, value in found.items()}


def resumable_run(store, folder, *callbacks):
    """Trains for two epochs of three steps. Returns the weights and the steps that it took."""
    train = kerasrec.load(
        store, batch_size=4, seed=3, augment=[augment.RandomCrop(4), augment.RandomFlip()]
    )
    model = keras.Sequential(
        [
            keras.Input((4, 4, 3)),
            keras.layers.Flatten(),
            keras.layers.Dense(3, "softmax", kernel_initializer="zeros"),
        ]
    )
    model.compile(keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy")
    steps = []
    counter = keras.callbacks.LambdaCallback(on_train_batch_end=lambda n, logs: steps.append(n))
    resume = kerasrec.callbacks.Resume(train, folder, save_freq=1)
    model.fit(train, epochs=2, shuffle=False, verbose=0, callbacks=[counter, resume, *callbacks])
    return np.concatenate([each.ravel() for each in model.get_weights()]).tolist(), len(steps)
