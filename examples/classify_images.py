"""Trains an image classifier: python examples/classify_images.py [FOLDER_OF_CLASS_FOLDERS]"""

import subprocess
import sys
from pathlib import Path

import keras

import kerasrec
from kerasrec.augment import RandomFlip, RandomResizedCrop

keras.utils.set_random_seed(0)
if len(sys.argv) > 1:
    builder, size, epochs = kerasrec.builder(sys.argv[1], validation_split=0.2), 64, 30
    new_data = [sys.argv[1]]
else:
    builder, size, epochs = kerasrec.builder("shapes"), 32, 3
    new_data = ["shapes", "--split", "test"]

train, validation = kerasrec.load(
    builder,
    split=["train", "validation"],
    augment=[RandomResizedCrop(size, scale=(0.7, 1.0)), RandomFlip()],
)

model = keras.Sequential([keras.Input(train.element_spec[0].shape[1:])])
model.add(keras.layers.Rescaling(1 / 127.5, offset=-1))
for filters in (16, 32, 64):
    model.add(keras.layers.Conv2D(filters, 3, padding="same", activation="relu"))
    model.add(keras.layers.MaxPooling2D())
model.add(keras.layers.GlobalMaxPooling2D())
model.add(keras.layers.Dense(builder.info.num_classes, activation="softmax"))
model.compile(keras.optimizers.Adam(0.003), "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(train, epochs=epochs, verbose=2)

folder = Path("trained/images")
result = kerasrec.evaluate(model, validation)
print(f"Held-out accuracy: {result.metrics['accuracy']:.1%}")
result.report(folder / "errors.html")

# These two files are all that another process needs, such as the command `kerasrec predict`.
model.save(folder / "model.keras")
kerasrec.Preprocessor.of(train).save(folder / "preprocessor.json")
command = ["kerasrec", "predict", folder / "model.keras", *new_data]
command += ["--like", folder / "preprocessor.json", "-o", folder / "answers.csv"]
subprocess.run([sys.executable, "-m", *command], check=True)
print(*(folder / "answers.csv").read_text("utf-8-sig").splitlines()[:4], sep="\n")
