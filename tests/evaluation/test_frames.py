import albumentations as A
import numpy as np
import pytest

from kerasrec import OptionError, augment
from kerasrec.augment.chain import Chain
from kerasrec.evaluation.frames import Frames

HEIGHT, WIDTH, BOX = 120, 200, (84, 52, 116, 78)


def chain_of(steps, resize="pad", preset=()):
    return Chain(list(preset), steps, training=False, size=(96, 128), resize=resize)


def painted(chain):
    """The batch's pixels that show a white box on a black image."""
    image = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    image[BOX[1] : BOX[3], BOX[0] : BOX[2]] = 255
    out = np.empty((1, *chain.size, 3), np.float32)
    list(chain.run([chain.prepare({"id": "", "image": image})], [0], out, None))
    return image[..., 0] > 0, out[0, :, :, 0] > 127


def assert_comes_back(chain, slack=1.6):
    truth, seen = painted(chain)
    frame = Frames(chain).of((HEIGHT, WIDTH))
    rows, columns = np.nonzero(seen)
    box = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    np.testing.assert_allclose(frame.boxes_back(np.array([box]))[0], BOX, atol=slack)
    mask = frame.mask_back(seen.astype(np.uint8), 255) == 1
    assert (mask & truth).sum() / (mask | truth).sum() > 0.85


@pytest.mark.parametrize("resize", ["stretch", "pad", "crop"])
@pytest.mark.parametrize(
    "steps",
    [
        [],
        [augment.Resize((150, 150), "pad", fill=9), augment.CenterCrop((160, 100))],
        [augment.RandomFlip(1, 1), augment.ColorJitter(hue=0.1)],
        [augment.RandomAffine(rotate=(90, 90))],
        [A.LongestMaxSize(150), A.PadIfNeeded(160, 160)],
        [A.Crop(70, 30, 130, 80), A.Transpose(p=1)],
        [
            A.Compose(
                [A.HorizontalFlip(p=1), A.Resize(100, 150)], A.BboxParams("coco", min_area=900)
            )
        ],
    ],
    ids=range(7),
)
def test_boxes_and_masks_come_back_to_the_pixels_that_were_painted(steps, resize):
    assert_comes_back(chain_of(steps, resize))


@pytest.mark.parametrize("config", [{"keep_aspect_ratios": True}, {"fill_mode": "CONSTANT"}])
def test_the_preset_is_undone(config):
    preset = augment.image_augmentor(output_shape=[96, 128], zoom_size=[150, 150], **config)
    assert_comes_back(chain_of([], preset=[preset]))


def test_keras_layers_are_undone():
    from keras import layers

    assert_comes_back(chain_of([layers.Resizing(140, 140, pad_to_aspect_ratio=True)]), slack=2)
    assert_comes_back(chain_of([layers.CenterCrop(80, 80)]))


def test_a_reflecting_border_is_no_part_of_the_picture():
    frame = Frames(chain_of([A.PadIfNeeded(600, 800, border_mode=2)])).of((HEIGHT, WIDTH))
    np.testing.assert_allclose(frame.window, np.multiply((300, 240, 500, 360), 0.16), atol=0.01)


def test_what_a_crop_hid_is_unseen_even_where_padding_took_its_place():
    frame = Frames(chain_of([augment.CenterCrop(60)])).of((HEIGHT, WIDTH), (240, 400))
    expected = np.full((240, 400), 255)
    expected[60:180, 140:260] = 1
    np.testing.assert_array_equal(frame.mask_back(np.ones((48, 64), np.uint8), 255), expected)
    boxes = frame.boxes_back(np.array([[0, 0, 128, 96], [100, 0, 120, 50]]))
    np.testing.assert_allclose(boxes, [[140, 60, 260, 180], [260, 60, 260, 122.5]])


def test_stored_truth_goes_to_the_original_size():
    frame = Frames(chain_of([])).of((2, 3), (4, 9))
    assert frame.stored_boxes_back(np.array([[1, 1, 3, 2]])).tolist() == [[3, 2, 9, 4]]
    mask = np.arange(6, dtype=np.uint8).reshape(2, 3)
    np.testing.assert_array_equal(frame.stored_mask_back(mask), mask.repeat(2, 0).repeat(3, 1))


def trim(example, rng):
    return example | {"image": example["image"][2:]}


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (augment.RandomFlip(0.001), "at random"),
        (augment.RandomCrop(50), "at random"),
        (A.VerticalFlip(p=0.001), "at random"),
        (A.GridDistortion(p=1), "bends|at random"),
        (trim, "a function that moves"),
    ],
    ids=range(5),
)
def test_a_move_that_cannot_be_known_is_an_error(step, cause):
    with pytest.raises(OptionError, match=cause):
        Frames(chain_of([step])).of((HEIGHT, WIDTH))
