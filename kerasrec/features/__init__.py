"""The kinds of value of which a `kerasrec.Builder` makes its `inputs` and `targets`."""

from kerasrec.features.boxes import Boxes
from kerasrec.features.class_label import ClassLabel
from kerasrec.features.image import Image
from kerasrec.features.mask import Mask
from kerasrec.features.multi_label import MultiLabel
from kerasrec.features.tensor import Tensor
from kerasrec.features.text import Text
from kerasrec.features.text_pair import TextPair

__all__ = ["Boxes", "ClassLabel", "Image", "Mask", "MultiLabel", "Tensor", "Text", "TextPair"]
