"""Trains a text classifier: python examples/classify_text.py [TABLE [TEST_TABLE]]"""

import subprocess
import sys
from pathlib import Path

import keras

import kerasrec

keras.utils.set_random_seed(0)
paths = sys.argv[1:]
if len(paths) == 2:
    builder, held_out = kerasrec.builder({"train": paths[0], "test": paths[1]}), "test"
elif paths:
    builder, held_out = kerasrec.builder(paths[0], validation_split=0.2), "validation"
else:
    builder, held_out = kerasrec.builder("topics"), "test"
new_data = paths[-1:] or ["topics", "--split", "test"]

train, test = kerasrec.load(builder, split=["train", held_out])

model = keras.Sequential(
    [
        keras.Input((builder.info.max_length,), dtype="int32"),
        keras.layers.Embedding(builder.info.vocabulary_size, 64),
        keras.layers.Conv1D(128, 3, padding="same", activation="relu"),
        keras.layers.GlobalMaxPooling1D(),
        keras.layers.Dropout(0.3),
        keras.layers.Dense(builder.info.num_classes, activation="softmax"),
    ]
)
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(train, epochs=4, verbose=2)

folder = Path("trained/text")
result = kerasrec.evaluate(model, test)
print(f"Held-out accuracy: {result.metrics['accuracy']:.1%}")
result.report(folder / "errors.html")

# These two files are all that another process needs, such as the command `kerasrec predict`.
model.save(folder / "model.keras")
kerasrec.Preprocessor.of(train).save(folder / "preprocessor.json")
command = ["kerasrec", "predict", folder / "model.keras", *new_data]
command += ["--like", folder / "preprocessor.json", "-o", folder / "answers.csv"]
subprocess.run([sys.executable, "-m", *command], check=True)
print(*(folder / "answers.csv").read_text("utf-8-sig").splitlines()[:4], sep="\n")
