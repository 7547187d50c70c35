"""Trains a small RetinaNet: python examples/detect_objects.py [DATASET_FOLDER]

It needs KerasHub, which the `hub` extra installs.
"""

import sys

import albumentations as A
import keras
import keras_hub

import kerasrec

keras.utils.set_random_seed(0)
builder = kerasrec.builder(sys.argv[1] if len(sys.argv) > 1 else "shapes_detection")

train, validation = kerasrec.load(
    builder,
    split=["train", "validation"],
    image_size=96,
    batch_size=8,
    augment=[A.HorizontalFlip(p=0.5), A.RandomBrightnessContrast(p=0.5)],
    preprocess=kerasrec.augment.Normalize(),
)

encoder = keras_hub.models.ResNetBackbone(
    input_conv_filters=[64],
    input_conv_kernel_sizes=[3],
    stackwise_num_filters=[64, 64, 64],
    stackwise_num_blocks=[1, 1, 1],
    stackwise_num_strides=[1, 2, 2],
    block_type="basic_block",
)
for layer in encoder.layers:
    if isinstance(layer, keras.layers.BatchNormalization):
        # The default is too slow to settle in a run of a hundred steps.
        layer.momentum = 0.8
backbone = keras_hub.models.RetinaNetBackbone(encoder, min_level=3, max_level=4, use_p5=False)
model = keras_hub.models.RetinaNetObjectDetector(
    backbone=backbone,
    num_classes=builder.info.num_classes,
    anchor_generator=keras_hub.layers.AnchorGenerator("yxyx", 3, 4, 2, [1.0], anchor_size=2),
    preprocessor=None,
)
model.compile(optimizer=keras.optimizers.Adam(3e-4, global_clipnorm=10))
history = model.fit(train, validation_data=validation, epochs=3, verbose=2).history
print("Training loss:", *(f"{loss:.3f}" for loss in history["loss"]))
print("Validation loss:", *(f"{loss:.3f}" for loss in history["val_loss"]))
