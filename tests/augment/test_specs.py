import pickle
import subprocess
import sys

import numpy as np
import pytest
import yaml

from kerasrec.augment import RandomFlip, Resize
from kerasrec.augment.specs import parse_steps
from kerasrec.core.errors import OptionError
from tests.augment.painting import plain, run

CONFIG = """
- RandomFlip
- Resize: {size: [30, 20], mode: pad}
- ColorJitter:
- albumentations.OneOf:
    p: 1
    transforms:
      - albumentations.Blur
      - albumentations.Compose: {transforms: [{albumentations.RandomGamma: {p: 1}}]}
"""


def test_yaml_forms_parse_once_and_survive_pickling():
    steps = parse_steps(yaml.safe_load(CONFIG), "augment")
    names = [step.name for step in steps]
    assert names == ["RandomFlip", "Resize", "ColorJitter", "albumentations.OneOf"]
    assert parse_steps([steps[:1], [steps[1:]]], "augment") == steps
    expected = run(plain(), steps, seeds=range(4))
    np.testing.assert_equal(
        run(plain(), pickle.loads(pickle.dumps(steps)), seeds=range(4)), expected
    )


def test_a_missing_p_keeps_the_transforms_own_default():
    (step,) = parse_steps({"albumentations.Resize": {"height": 4, "width": 4}}, "augment")
    assert step.transform.p == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("RandomFlipp", "Did you mean 'RandomFlip'"),
        ("HorizontalFlip", "Did you mean 'albumentations.HorizontalFlip'"),
        ("A.Blur", "Did you mean 'albumentations.Blur'"),
        ("albumentations.Blurr", "Did you mean 'albumentations.Blur'"),
        ("RandomFlip: {horizontl: 1}", "Did you mean 'horizontal'"),
        ("RandomFlip: {horizontal: 50}", "from 0 to 1"),
        ("RandomFlip: {horizontal: .nan}", "from 0 to 1"),
        ("RandomAffine: {scale: 1.5}", "from 0 to 0.99"),
        ("RandomAffine: {rotate: [10, -10]}", "in that order"),
        ("Resize: 224", "by name"),
        ("Resize: {}", "`size` is required"),
        ("Resize: {size: 22.5}", "whole number"),
        ("Resize: {size: 1000000}", "16,384"),
        ("{Resize: null, size: 3}", "indentation"),
        ("{output_shape: [3, 3], rotate: null}", "under image_augmentor"),
        ("image_augmentor: {1: 2}", "image_augmentor"),
        ("albumentations.Blur: {blur_limt: 3}", "Did you mean 'blur_limit'"),
        ("albumentations.Blur: {blur_limit: wide}", "`blur_limit`: Input should be"),
        ("albumentations.OneOf: {transforms: [albumentations.Blr]}", "transforms[0]: Unknown step"),
        ("albumentations.OneOf: {transforms: [RandomFlip]}", "only albumentations"),
        ("albumentations.OneOf: {transforms: [albumentations.Blur], p: often}", "from 0 to 1"),
        ("albumentations.Lambda", "Unknown step"),
        ("albumentations.TextImage: {font_path: font.ttf}", "Unknown step"),
        ("albumentations.load: {filepath_or_buffer: x}", "Unknown step"),
        ("os.getcwd", "Unknown step"),
        ("7", "A step is"),
    ],
)
def test_mistakes_are_placed_and_explained(text, message):
    with pytest.raises(OptionError) as caught:
        parse_steps(["RandomFlip", yaml.safe_load(text)], "bccd.yaml: augment")
    assert str(caught.value).startswith("bccd.yaml: augment[1]: ")
    assert message in str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        "&a [*a]",
        "&a {albumentations.OneOf: {transforms: [*a]}}",
        "Resize: {size: &a [*a]}",
        "[&a [RandomFlip, RandomFlip], &b [*a,*a,*a,*a,*a,*a,*a,*a], &c [*b,*b,*b,*b,*b,*b,*b,*b],"
        " [*c,*c,*c,*c,*c,*c,*c,*c]]",
    ],
)
def test_endless_configs_are_refused(text):
    with pytest.raises(OptionError, match="at most 500 entries"):
        parse_steps(yaml.safe_load(text), "augment")


@pytest.mark.parametrize(
    ("value", "message"),
    [(RandomFlip, "must be called"), ([Resize(3), lambda image: image], r"\(example, rng\)")],
)
def test_python_mistakes_are_explained(value, message):
    with pytest.raises(OptionError, match=message):
        parse_steps(value, "augment")


def test_arguments_may_be_numpys_but_not_flags_or_text():
    given = Resize(np.array([30, 40]), fill=[np.float32(0.5)], min_visibility=np.int64(1))
    assert repr(given) == repr(Resize((30, 40), fill=(0.5, 0.5, 0.5), min_visibility=1.0))
    assert Resize(30, np.str_("pad")).mode == "pad"
    for size in (True, "30", {30, 40}, [30, 40, 50], 30.0):
        with pytest.raises(OptionError, match=r"`size` must be a whole number.* Received: size="):
            Resize(size)


def test_built_in_steps_import_no_heavy_library():
    code = (
        "import sys, kerasrec.augment.chain as chain; chain.size_given(['RandomFlip']);"
        "print(sys.modules.keys() & {'tensorflow', 'keras', 'albumentations'})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
