"""`image_augmentor`: the config dictionaries of TF1-era detection code, as built-in steps."""

import inspect
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import pydantic

from kerasrec.augment.arguments import (
    Color,
    Fraction,
    Size,
    SizeLike,
    in_order,
    repeated,
)
from kerasrec.augment.color import ColorJitter
from kerasrec.augment.geometry import (
    CenterCrop,
    Interpolation,
    RandomAffine,
    RandomCrop,
    RandomFlip,
    Resize,
    Sized,
)
from kerasrec.augment.scene import Scene
from kerasrec.augment.step import Context, Step
from kerasrec.augment.warp import IDENTITY
from kerasrec.core.errors import OptionError, unknown
from kerasrec.core.validation import checked_arguments, must_be
from kerasrec.interop.tracebacks import public_entry

_INTERPOLATIONS: dict[str, Interpolation] = {
    "BILINEAR": "bilinear",
    "NEAREST_NEIGHBOR": "nearest",
    "BICUBIC": "bicubic",
}

_Angle = Annotated[float, pydantic.Field(ge=-360, le=360)]
_Rotation = Annotated[tuple[Fraction, _Angle, _Angle], pydantic.AfterValidator(in_order)]
Rotation = Annotated[Sequence[float], must_be("[probability, min degrees, max degrees]", _Rotation)]
Flips = Annotated[
    Sequence[float], must_be("[vertical, horizontal] probabilities", tuple[Fraction, Fraction])
]
Count = Annotated[int, must_be("a whole number above 0", pydantic.PositiveInt)]
CropMethod = Annotated[
    Literal["random", "center"] | None, pydantic.BeforeValidator(lambda name: name or None)
]


@public_entry
def image_augmentor(**config: Any) -> Step:
    """Turns a config of TF1-era detection code into built-in steps.

    An example that loses every box is served as the plain resized image, and so are the splits
    that are not augmented.

    Args:
        **config: The keys below, of which only `output_shape` is required.

    Keyword Args:
        output_shape (list[int]): The [height, width] of the result.
        zoom_size (list[int]): The [height, width] to resize to before cropping to `output_shape`.
        crop_method (str): `"random"` (the default) or `"center"`.
        flip_prob (list[float]): The probabilities of a [vertical, horizontal] flip.
        fill_mode (str): `"BILINEAR"` (the default), `"NEAREST_NEIGHBOR"`, `"BICUBIC"`, or
            `"CONSTANT"`, which pads and shrinks only an image that does not fit.
        keep_aspect_ratios (bool): Whether to pad the bottom or the right instead of stretching.
        constant_values (float): The colour of padding, which is 0 by default.
        color_jitter_prob (float): The probability of each of a brightness, contrast and hue change.
        rotate (list[float]): The [probability, min degrees, max degrees] of a rotation.
        data_format (str): Sets the dataset's `data_format`.
        pad_truth_to (int): Sets the dataset's `max_boxes`.

    Returns:
        One step for `augment=`.

    Example:
        ```python
        step = kerasrec.image_augmentor(output_shape=[64, 64], flip_prob=[0, 0.5])
        dataset = kerasrec.load("shapes_detection", augment=step)
        ```
    """
    for key in config:
        if key not in KEYS:
            raise unknown("image_augmentor key", key, KEYS)
    if "output_shape" not in config:
        raise OptionError("image_augmentor needs `output_shape`, as [height, width].")
    return ImageAugmentor(**config)


class _PadOnly(Resize):
    def apply(self, scene: Scene, context: Context) -> None:
        if scene.height > self.size[0] or scene.width > self.size[1]:
            super().apply(scene, context)
        else:
            scene.move(IDENTITY, *self.size, self.fill)


class ImageAugmentor(Sized):
    """`plain` is the resize alone, and `options` are the dataset options that the config sets."""

    name = "image_augmentor"

    @checked_arguments
    def __init__(
        self,
        output_shape: SizeLike,
        zoom_size: SizeLike | None = None,
        crop_method: CropMethod = None,
        flip_prob: Flips | None = None,
        fill_mode: Literal["BILINEAR", "NEAREST_NEIGHBOR", "BICUBIC", "CONSTANT"] = "BILINEAR",
        keep_aspect_ratios: bool = False,
        constant_values: Color = 0,
        color_jitter_prob: Fraction | None = None,
        rotate: Rotation | None = None,
        data_format: Literal["channels_last", "channels_first"] | None = None,
        pad_truth_to: Count | None = None,
    ) -> None:
        given = locals()
        super().__init__(output_shape)
        self.config = {key: given[key] for key in KEYS}
        fill = constant_values

        def resize(size: Size) -> Resize:
            if fill_mode == "CONSTANT":
                return _PadOnly(size, "pad", fill=fill)
            mode: Literal["pad", "stretch"] = "pad" if keep_aspect_ratios else "stretch"
            return Resize(size, mode, interpolation=_INTERPOLATIONS[fill_mode], fill=fill)

        self.plain = resize(self.size)
        self.steps: list[Step] = [self.plain]
        if zoom_size is not None:
            zoom = repeated(zoom_size, 2)
            if zoom[0] < self.size[0] or zoom[1] < self.size[1]:
                raise OptionError(
                    f"`zoom_size` must be at least `output_shape`. Received: zoom_size={zoom_size}."
                )
            crop = CenterCrop if crop_method == "center" else RandomCrop
            self.steps = [resize(zoom), crop(self.size)]
        if flip_prob is not None:
            self.steps.append(RandomFlip(vertical=flip_prob[0], horizontal=flip_prob[1]))
        if rotate is not None:
            self.steps.append(RandomAffine(rotate=rotate[1:], fill=fill, p=rotate[0]))
        if color_jitter_prob is not None:
            self.steps += [
                ColorJitter(brightness=0.3, p=color_jitter_prob),
                ColorJitter(contrast=0.2, p=color_jitter_prob),
                ColorJitter(hue=0.1, p=color_jitter_prob),
            ]
        self.is_random = any(step.is_random for step in self.steps)
        options = {"resize": self.plain.mode, "data_format": data_format, "max_boxes": pad_truth_to}
        self.options = {name: value for name, value in options.items() if value is not None}

    def plain_alone(self) -> "ImageAugmentor":
        """The preset without all that is random."""
        keys = ("output_shape", "fill_mode", "keep_aspect_ratios", "constant_values")
        return ImageAugmentor(**{key: self.config[key] for key in keys})

    @property
    def flips(self) -> bool:  # type: ignore[override]
        return any(step.flips for step in self.steps)

    def apply(self, scene: Scene, context: Context) -> None:
        before = scene.fork() if scene.boxes is not None and len(scene.boxes) else None
        for step in self.steps:
            step.apply(scene, context)
        if before:
            scene.settle()
            if not len(scene.boxes):
                self.plain.apply(before, context)
                before.settle()
                scene.example, scene.strokes = before.example, before.strokes


KEYS = tuple(inspect.signature(ImageAugmentor).parameters)
