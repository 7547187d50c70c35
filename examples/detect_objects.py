"""Trains a small RetinaNet: python examples/detect_objects.py [DATASET_FOLDER]

It needs KerasHub, which the `hub` extra installs.
"""

import subprocess
import sys
from pathlib import Path

import albumentations as A
import keras
import keras_hub

import kerasrec

keras.utils.set_random_seed(0)
source = sys.argv[1] if len(sys.argv) > 1 else "shapes_detection"
builder, new_data = kerasrec.builder(source), [source, "--split", "validation"]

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
history = model.fit(train, epochs=3, verbose=2).history
print("Training loss:", *(f"{loss:.3f}" for loss in history["loss"]))

folder = Path("trained/detector")
result = kerasrec.evaluate(model, validation)
print(f"Held-out mAP: {result.metrics['map']:.3f}, at an IoU of 0.5: {result.metrics['map50']:.3f}")
result.report(folder / "errors.html")

# These two files are all that another process needs, such as the command `kerasrec predict`.
model.save(folder / "model.keras")
kerasrec.Preprocessor.of(train).save(folder / "preprocessor.json")
command = ["kerasrec", "predict", folder / "model.keras", *new_data]
command += ["--like", folder / "preprocessor.json", "-o", folder / "coco_results.json"]
subprocess.run([sys.executable, "-m", *command], check=True)
