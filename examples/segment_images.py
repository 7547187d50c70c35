"""Trains a small U-Net: python examples/segment_images.py [DATASET_FOLDER]"""

import sys

import keras
import numpy as np

import kerasrec
from kerasrec.augment import RandomAffine, RandomFlip, Resize

keras.utils.set_random_seed(0)
if len(sys.argv) > 1:
    builder = kerasrec.builder(sys.argv[1], task="segmentation")
    size, batch_size, epochs = (256, 256), 4, 30
else:
    builder = kerasrec.builder("shapes_segmentation")
    size, batch_size, epochs = (48, 64), 8, 2

first, *others = builder.info.splits
learnt, held_out = (first, others[0]) if others else (f"{first}[:80%]", f"{first}[80%:]")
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

truth = np.concatenate([masks for _, masks in validation])
guesses = model.predict(validation, verbose=0).argmax(axis=-1)[truth != 255]
truth = truth[truth != 255]
commonest = np.full_like(truth, np.bincount(truth).argmax())
for name, found in (("Held-out", guesses), ("A constant guess's", commonest)):
    overlaps = [np.mean((found == truth)[(found == n) | (truth == n)]) for n in np.unique(truth)]
    print(f"{name} accuracy: {np.mean(found == truth):.1%}, mean IoU: {np.mean(overlaps):.1%}")
