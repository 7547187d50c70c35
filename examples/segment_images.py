"""Trains a small U-Net: python examples/segment_images.py [DATASET_FOLDER]"""

import subprocess
import sys
from pathlib import Path

import keras

import kerasrec
from kerasrec.augment import RandomAffine, RandomFlip, Resize

keras.utils.set_random_seed(0)
if len(sys.argv) > 1:
    source, size, batch_size, epochs = sys.argv[1], (256, 256), 4, 30
else:
    source, size, batch_size, epochs = "shapes_segmentation", (48, 64), 8, 2

builder = kerasrec.builder(source, task="segmentation")
first, *others = builder.info.splits
learnt, held_out = (first, others[0]) if others else (f"{first}[:80%]", f"{first}[80%:]")
new_data = [source, "--task", "segmentation", "--split", held_out]
steps = [Resize(size), RandomFlip(), RandomAffine(scale=0.1, translate=0.05)]
train = builder.as_dataset(learnt, training=True, augment=steps, batch_size=batch_size)
validation = builder.as_dataset(held_out, training=False, image_size=size, batch_size=batch_size)


def convolved(x, filters):
    for _ in range(2):
        x = keras.layers.Conv2D(filters, 3, padding="same", use_bias=False)(x)
        x = keras.layers.ReLU()(keras.layers.BatchNormalization(momentum=0.9)(x))
    return x


images = keras.Input(train.element_spec[0].shape[1:])
x, skips = keras.layers.Rescaling(1 / 127.5, offset=-1)(images), []
for filters in (8, 16):
    skips.append(convolved(x, filters))
    x = keras.layers.MaxPooling2D()(skips[-1])
x = convolved(x, 32)
for skip in reversed(skips):
    x = keras.layers.Concatenate()([keras.layers.UpSampling2D()(x), skip])
    x = convolved(x, skip.shape[-1])
count = builder.info.num_classes
model = keras.Model(images, keras.layers.Conv2D(count, 1)(x))

# What the affine step uncovers is 255, as are the masks' own void pixels.
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=255)
model.compile(keras.optimizers.Adam(0.01), loss)
model.fit(train, epochs=epochs, verbose=2)

folder = Path("trained/unet")
result = kerasrec.evaluate(model, validation)
print("Held-out accuracy: {pixel_accuracy:.1%}, mean IoU: {miou:.1%}".format(**result.metrics))
result.report(folder / "errors.html")

# These two files are all that another process needs, such as the command `kerasrec predict`.
model.save(folder / "model.keras")
kerasrec.Preprocessor.of(train).save(folder / "preprocessor.json")
command = ["kerasrec", "predict", folder / "model.keras", *new_data]
command += ["--like", folder / "preprocessor.json", "-o", folder / "masks"]
subprocess.run([sys.executable, "-m", *command], check=True)
