import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance

from benchmarks import copies
from benchmarks.duplicates import sketches_with_copies
from kerasrec.features import image_likeness, roboflow_copies
from kerasrec.features.image_checks import open_picture
from kerasrec.features.image_storage import Stored
from tests.likeness import found, photo


def search(images, labels=None, names=None, origins=None):
    given = (copies.saved(each) if isinstance(each, Image.Image) else each for each in images)
    pictures = [*map(open_picture, given)]
    sketches = image_likeness.sketches_of(
        [each.preview() for each in pictures],
        np.array([(*each.shape, 0)[:2] for each in pictures]),
        [each.digest for each in pictures],
        [roboflow_copies.source_of(name) for name in names or [""] * len(images)],
    )
    values = [*map(Stored.of, pictures)]
    return found(image_likeness.ImageLikeness(), sketches, values, labels, origins)


@pytest.mark.parametrize("change", copies.IMAGE_CHANGES)
def test_each_copy_joins_its_own_photo(change):
    rng, photos = np.random.default_rng(0), [photo(n) for n in range(4)]
    made = [copies.IMAGE_CHANGES[change](each, rng) for each in photos]
    assert search([*photos, *made])[0] == [[n, n + 4] for n in range(4)]


def test_a_blurred_image_has_copies_too():
    coarse = np.random.default_rng(0).integers(0, 256, (6, 5, 5, 3), np.uint8)
    blurred = [Image.fromarray(each).resize((400, 300)) for each in coarse]
    made = [copies.saved(each.resize((320, 320)), quality=60) for each in blurred]
    assert search([*blurred, *made])[0] == [[n, n + 6] for n in range(6)]


@pytest.mark.parametrize(
    "convert",
    [
        lambda pixels: pixels,
        lambda pixels: pixels[..., 0],
        lambda pixels: pixels / np.float32(255),
        lambda pixels: pixels / np.float32(64) - 2,
        lambda pixels: pixels * np.uint16(257),
        lambda pixels: pixels[:28, :28],
    ],
    ids=["bytes", "grey", "floats", "standardised", "16 bits", "tiny"],
)
def test_mirrored_arrays_are_found(convert):
    one, other = (convert(np.asarray(photo(n))) for n in range(2))
    assert search([one, other, one[:, ::-1], other[::-1]])[0] == [[0, 2], [1, 3]]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 300), (300, 1, 3), (2, 2), (3, 9000, 3), (50,)])
@pytest.mark.parametrize("scale", [1, 1e6])
def test_odd_arrays_raise_nothing(shape, scale):
    one = np.random.default_rng(0).random(shape, np.float32) * scale
    groups, _ = search(
        [one, one.copy(), one[::-1] * 0.999], names=["a_jpg.rf.0.jpg"] * 3, origins=[0, 0, 1]
    )
    assert groups in ([[0, 1]], [[0, 1, 2]])


@pytest.mark.parametrize("kind", copies.LOOK_ALIKES)
def test_look_alikes_are_not_duplicates(kind):
    rng = np.random.default_rng(0)
    assert search([copies.LOOK_ALIKES[kind](rng) for _ in range(5)])[0] == []


def test_other_colours_or_another_object_make_another_image():
    marked = photo(0).copy()
    ImageDraw.Draw(marked).ellipse((70, 50, 82, 62), "white", "black")
    grey = photo(0).convert("L").convert("RGB")
    assert search([photo(0), marked, grey])[0] == []


def test_a_mirrored_drawing_with_another_label_is_another_drawing():
    right = Image.new("L", (64, 64))
    ImageDraw.Draw(right).polygon([(10, 12), (54, 30), (14, 50)], 255)
    arrows = [np.asarray(right), np.asarray(right)[:, ::-1]]
    assert search(arrows, labels=[0, 0])[0] == [[0, 1]]
    assert search(arrows, labels=[0, 1])[0] == []


def test_blank_frames_are_duplicates_only_if_identical_and_are_not_read_again():
    frames = [np.full((40, 40), n % 250, np.uint8) for n in range(500)]
    assert search(frames) == ([[n, n + 250] for n in range(250)], 0)


def test_a_crowd_gives_few_pairs_for_each_image_and_hides_no_copy():
    pairs = np.vstack(image_likeness.proposals(sketches_with_copies(5000, 0.5), np.arange(5000)))
    assert len(pairs) < 3 * 2600
    assert np.sum(pairs[:, 1] - pairs[:, 0] == 4950) >= 49


def test_look_alikes_are_given_up_on_but_not_the_many_copies_of_a_photo(monkeypatch):
    monkeypatch.setattr(image_likeness, "_CROWDED_AT_ONCE", 8)
    rng = np.random.default_rng(0)
    walls = [copies.plain_ground(rng) for _ in range(40)]
    made = [copies.saved(photo(0), quality=quality) for quality in range(85, 97)]
    groups, read = search([*walls, *made])
    assert groups == [[*range(40, 52)]]
    assert read < 70


def test_roboflows_copies_in_one_split_go_by_their_name():
    names = ["train/a_jpg.rf.0f3c.jpg", "train/b_jpg.rf.77aa.jpg", "train/a_jpg.rf.91be.jpg"]
    images = [photo(n) for n in range(5)]
    assert search(images, names=[*names, "x/c.jpg", "y/c.jpg"]) == ([[0, 2]], 0)


def test_a_telling_name_from_roboflow_holds_across_splits():
    names = [f"{name}_jpg.rf.{n}.jpg" for name in ("IMG_0412", "17") for n in range(2)]
    assert search([*map(photo, range(4))], names=names, origins=[0, 1, 0, 1])[0] == [[0, 1]]


def test_across_splits_a_stock_name_from_roboflow_joins_only_what_shows_the_same_spots():
    turned = ImageEnhance.Brightness(photo(0).rotate(12).crop((10, 8, 150, 112))).enhance(1.2)
    names = [f"image_jpg.rf.{n}.jpg" for n in range(3)]
    assert search([photo(0), photo(1), turned], names=names, origins=[0, 1, 2])[0] == [[0, 2]]


def test_one_bright_logo_does_not_make_copies_of_two_dim_shots():
    shots = np.random.default_rng(0).integers(0, 24, (2, 64, 96, 3), np.uint8)
    shots[:, 16:32, 8:40] = 255
    assert search([*map(Image.fromarray, shots)])[0] == []
