"""The kinds of value of which a `kerasrec.Builder` makes its `inputs` and `targets`."""

from kerasrec.features.boxes import Boxes
from kerasrec.features.class_label import ClassLabel
from kerasrec.features.image import Image
from kerasrec.features.tensor import Tensor
from kerasrec.features.text import Text

__all__ = ["Boxes", "ClassLabel", "Image", "Tensor", "Text"]
