"""Keras preprocessing layers as steps.

Layers never see boxes: several move them wrongly. A layer instead moves a map of pixel coordinates
along with the image, as it would a segmentation mask, and boxes and masks are read off that map.
So no mask is interpolated, whatever the layer would do to it.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from kerasrec.augment.coordinate_maps import OFFSET, coordinate_map
from kerasrec.augment.scene import Scene
from kerasrec.augment.step import Context, Extent, Step
from kerasrec.core.errors import OptionError
from kerasrec.interop.keras_layers import PureLayer, call_in_turn

_INSTEAD = {
    "CutMix": "kerasrec.augment.CutMix",
    "MixUp": "kerasrec.augment.MixUp",
    "Mosaic": "kerasrec.augment.Mosaic",
    "MaxNumBoundingBoxes": "the option `max_boxes`",
}
_NOT_FOR_BOXES = {
    "AugMix": "it blends shifted copies of the image. Use keras.RandAugment",
    "RandomElasticTransform": "it bends each input apart. Use albumentations.ElasticTransform",
}
SCALING_LAYERS = ("Normalization", "Rescaling")
_SIZED = ("CenterCrop", "RandomCrop", "Resizing")
_FIXED = (*SCALING_LAYERS, "AutoContrast", "CenterCrop", "Equalization", "Resizing")
# These move nothing, so they are spared the map.
_STILL = {
    *("AutoContrast", "ContrastLimitedAdaptiveHistogramEqualization", "Equalization"),
    *("RandomBrightness", "RandomColorDegeneration", "RandomColorJitter", "RandomContrast"),
    *("RandomErasing", "RandomGaussianBlur", "RandomGrayscale", "RandomHue", "RandomInvert"),
    *("RandomPosterization", "RandomSaturation", "RandomSharpness", "Solarization"),
}


def _is_image_layer(kind: type) -> bool:
    return hasattr(kind, "transform_segmentation_masks")


def layers_for_configs() -> dict[str, type]:
    import keras

    return {
        name: kind
        for name, kind in vars(keras.layers).items()
        if isinstance(kind, type) and (_is_image_layer(kind) or name in SCALING_LAYERS)
    }


def keras_steps(layer: Any) -> Iterator[Step]:
    import keras

    if isinstance(layer, keras.Sequential | keras.layers.Pipeline):
        for child in layer.layers:
            yield from keras_steps(child)
    elif isinstance(layer, keras.Layer):
        yield KerasStep(layer)
    else:
        raise OptionError(f"{type(layer).__name__} is not a Keras layer.")


class KerasStep(Step):
    def __init__(self, layer: Any) -> None:
        self.layer = layer
        kind = type(layer)
        self._kind = kind.__name__ if kind.__module__.startswith("keras.") else ""
        if self._kind in _INSTEAD:
            raise OptionError(
                f"{self.name} works on whole batches. Use {_INSTEAD[self._kind]} instead."
            )
        self.is_random = self._kind not in _FIXED
        self.resizes = self._kind in _SIZED
        self.flips = self._kind == "RandomFlip"
        self.gives_floats = True if self._kind in SCALING_LAYERS else None
        self._is_for_images = _is_image_layer(kind)
        self.moves = self._is_for_images and self._kind not in _STILL
        self._call = (
            PureLayer(layer) if self._kind and self._is_for_images else partial(call_in_turn, layer)
        )

    @property
    def name(self) -> str:
        return f"keras.{type(self.layer).__name__}"

    def __repr__(self) -> str:
        """Without the layer's name, which differs between two that do the same."""
        config = self.layer.get_config() if self._kind else {"layer": self.layer}
        settings = (
            f"{k}={v!r}" for k, v in config.items() if k not in ("name", "trainable", "dtype")
        )
        return f"{self.name}({', '.join(settings)})"

    def extent_after(self, before: Extent | None) -> Extent | None:
        return Extent(self.layer.height, self.layer.width) if self.resizes else before

    def check(self, has_boxes: bool, has_masks: bool = False) -> None:
        if (has_boxes or has_masks) and self._kind in _NOT_FOR_BOXES:
            things = "Boxes" if has_boxes else "Masks"
            raise OptionError(f"{things} cannot follow {self.name}: {_NOT_FOR_BOXES[self._kind]}.")

    def apply(self, scene: Scene, context: Context) -> None:
        image = scene.draw()
        if (
            image.dtype == np.uint8
            and (getattr(self.layer, "value_range", None) or (0, 255))[1] <= 1
        ):
            raise ValueError("the image is in 0..255, so give the layer value_range=(0, 255)")
        objects, dense = scene.rules.objects, scene.rules.dense
        inputs = {"images": image.astype(np.float32)}
        if (objects or dense) and self.moves:
            inputs["segmentation_masks"] = coordinate_map(
                scene.height, scene.width, is_marked=bool(dense)
            )
        channels_first = getattr(self.layer, "data_format", None) == "channels_first"
        there, back = ((2, 0, 1), (1, 2, 0)) if channels_first else ((0, 1, 2), (0, 1, 2))
        outputs = self._call(
            {name: value.transpose(there)[None] for name, value in inputs.items()},
            (context.random.getrandbits(31), context.random.getrandbits(30)),
        )
        outputs = {name: value[0].transpose(back) for name, value in outputs.items()}
        result = outputs["images"].astype(np.float32)
        if image.dtype == np.uint8 and self._is_for_images:
            result = np.rint(result).clip(0, 255).astype(np.uint8)
        scene.take_image(result)
        if (objects or dense) and "segmentation_masks" in outputs:
            moved = outputs["segmentation_masks"]
            if not np.array_equal(moved, inputs["segmentation_masks"]):
                origins = moved[:, :, :2] - np.float32(OFFSET)
                if objects:
                    objects.remap(scene, origins, *image.shape[:2])
                for mask in dense:
                    mask.remap(scene, origins, np.abs(moved[:, :, 2] - OFFSET) < 0.05)
        elif (objects or dense) and result.shape != image.shape:
            things = "boxes" if objects else "mask's pixels"
            raise ValueError(f"it changed the image's size, but cannot say where the {things} went")
