import io
from typing import Any

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

import kerasrec
from kerasrec import DataError, OptionError, augment, features

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")

IDS = np.zeros((40, 60), np.uint8)
IDS[4:20, 6:30], IDS[24:38, 36:58] = 1, 2
TWO = np.minimum(IDS, 1)
VOID = np.where(IDS == 2, 255, IDS)
COLOURS = np.array([(0, 0, 0), (250, 20, 0), (0, 90, 250)], np.uint8)
TABLE = dict(zip(["ground", "roof", "pool"], COLOURS.tolist(), strict=True))


def saved(pixels, kind="PNG", palette=None, **options):
    image, file = Image.fromarray(np.asarray(pixels)), io.BytesIO()
    if palette is not None:
        image.putpalette(np.ravel(palette).tolist())
    image.save(file, kind, **options)
    return file.getvalue()


def shades(*values, dtype=np.uint8):
    return np.array(values, dtype)[IDS]


class Masks(kerasrec.SegmentationBuilder):
    masks: list
    table: Any = None
    size: tuple = (40, 60)

    @property
    def mask_colors(self):
        return self.table

    def generate(self, split):
        for number, mask in enumerate(self.masks):
            yield {"image": np.full((*self.size, 3), 100 + number, np.uint8), "mask": mask}


def stored(builder, split=None):
    return np.array([each["mask"] for each in builder.examples(split)])


def kinds(builder):
    return [each.kind for each in builder.info.problems]


def stencil():
    return np.dstack([np.zeros((40, 60, 3), np.uint8), TWO * 255])


VOC = np.array([(0, 0, 0), (128, 0, 0), (224, 224, 192)], np.uint8)
RAMP, RED = np.arange(256).repeat(3), shades(0, 1, 7)
PHOTO = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)
FORMS = {
    "grey": (saved(IDS), IDS, ["0", "1", "2"]),
    "palette": (saved(IDS, palette=COLOURS), IDS, ["0", "1", "2"]),
    "void": (saved(VOID), VOID, ["0", "1"]),
    "negative": (shades(0, 1, -100, dtype=int), VOID, ["0", "1"]),
    "0 and 255": (saved(TWO * 255), TWO, ["0", "255"]),
    "0 and 255 in RGB": (saved(np.dstack([TWO * 255] * 3)), TWO, ["0", "255"]),
    "grey palette": (saved(shades(0, 128, 255), palette=RAMP), IDS, ["0", "128", "255"]),
    "ids in red": (np.dstack([RED, 0 * RED, 0 * RED]), RED, [*map(str, range(8))]),
    "nearly white": (saved(shades(0, 254, 255)), TWO, ["0", "255"]),
    "matte": (saved(np.dstack([PHOTO, 255 - TWO * 255])), 1 - TWO, ["0", "255"]),
    "1 bit": (saved(TWO > 0), TWO, ["0", "1"]),
    "alpha": (saved(stencil()), TWO, ["0", "255"]),
    "shades": (saved(shades(0, 128, 255)), IDS, ["0", "128", "255"]),
    "16-bit ids": (saved(wide := shades(0, 1, 300, dtype="u2")), wide, [*map(str, range(301))]),
    "16-bit shades": (saved(shades(0, 30000, 65535, dtype="u2")), IDS, ["0", "30000", "65535"]),
    "colours": (saved(COLOURS[IDS]), shades(0, 2, 1), ["#000000", "#005afa", "#fa1400"]),
    "VOC's colours": (saved(VOC[IDS], "BMP"), VOID, ["0", "1"]),
    "JPEG": (saved(TWO * 255, "JPEG", quality=75), TWO, ["0", "255"]),
    "one-hot": (np.eye(5)[IDS], IDS, ["0", "1", "2"]),
    "Pillow": (Image.fromarray(IDS), IDS, ["0", "1", "2"]),
    "noise": (noise := np.arange(2400).reshape(40, 60) % 29, noise, [*map(str, range(29))]),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_mask_of_any_form_gives_its_ids(form):
    mask, ids, names = FORMS[form]
    builder = Masks(masks=[mask])
    assert (builder.info.task, builder.info.class_names) == ("segmentation", names)
    np.testing.assert_array_equal(stored(builder)[0], ids)


def test_255_is_judged_over_the_whole_set():
    builder = Masks(masks=[TWO * 255, IDS])
    np.testing.assert_array_equal(stored(builder), [TWO * 255, IDS])
    np.testing.assert_array_equal(stored(Masks(masks=[VOID], ignore_id=-1))[0] == -1, IDS == 2)
    assert kinds(Masks(masks=[TWO * 255, TWO])) == ["two kinds of mask"]
    np.testing.assert_array_equal(
        stored(Masks(masks=[TWO * 255, TWO], class_map={255: 1})), [TWO, TWO]
    )
    trimap = Masks(masks=[shades(0, 128, 255)], class_names=["a", "b"])
    assert kinds(trimap) == ["more shades than names"]
    with pytest.raises(DataError, match="ignore_id=-1"):
        Masks(masks=[shades(0, 255, 300, dtype=int)]).prepare()


def test_a_table_names_colours_however_they_are_saved():
    stray = COLOURS[IDS]
    stray[:3, :3] = (1, 2, 3)
    packed = saved(2 - IDS, palette=COLOURS[::-1])
    builder = Masks(masks=[COLOURS[IDS], packed, saved(IDS * 0), stray], table=TABLE)
    assert builder.info.class_names == list(TABLE)
    np.testing.assert_array_equal(stored(builder), [IDS, IDS, IDS * 0])
    (problem,) = builder.info.problems
    assert (problem.kind, "(1, 2, 3)" in problem.message) == ("unknown colour", True)
    (lossy,) = stored(Masks(masks=[saved(COLOURS[IDS], "JPEG", quality=95)], table=TABLE))
    assert ((lossy == IDS) | (lossy == 255)).all()
    assert (lossy == IDS).mean() > 0.85
    np.testing.assert_array_equal(stored(Masks(masks=[packed], table=TABLE)), [IDS])


@pytest.mark.parametrize(
    "colours", [np.uint8([0, 128, 255]), np.uint8([0, 1, 2]), COLOURS[[0, 2, 1]]]
)
def test_palettes_that_each_file_numbers_for_itself_are_read_by_colour(colours):
    masks = [IDS, IDS // 2 * 2, IDS % 2, IDS * 0 + 2]
    builder = Masks(masks=[saved(colours[mask], "GIF") for mask in masks])
    assert kinds(builder) == []
    np.testing.assert_array_equal(stored(builder), masks)


def test_palettes_that_differ_in_another_way_are_doubted():
    builder = Masks(masks=[saved(IDS % 2, palette=COLOURS), saved(IDS, palette=COLOURS[:, ::-1])])
    assert kinds(builder) == ["differing palettes"]
    np.testing.assert_array_equal(stored(builder), [IDS % 2, IDS])


@pytest.mark.parametrize("paint", [(255, 255, 255), (255, 0, 0)])
def test_a_mask_that_is_all_clear_is_empty(paint):
    layers = [np.dstack([np.full((40, 60, 3), paint, np.uint8), n * TWO]) for n in (255, 0)]
    np.testing.assert_array_equal(stored(Masks(masks=layers)), [TWO, 0 * TWO])


def test_names_that_leave_out_the_background_are_told_so():
    with pytest.raises(DataError, match=r"class_names=\['background', 'roof', 'pool'\]"):
        Masks(masks=[IDS], class_names=["roof", "pool"]).prepare()


def test_smoothed_edges_are_no_classes():
    disc = cv2.circle(np.zeros_like(IDS), (30, 20), 15, 255, -1, cv2.LINE_AA)
    builder = Masks(masks=[disc])
    assert kinds(builder) == ["blended mask"]
    np.testing.assert_array_equal(stored(builder)[0], disc > 127)
    halved = cv2.resize(np.uint8(disc > 127).repeat(2, 0).repeat(2, 1)[1:-1, 1:-1] * 255, (59, 39))
    assert len(np.unique(halved)) == 5
    np.testing.assert_array_equal(stored(Masks(masks=[halved], size=(39, 59)))[0], halved > 127)
    np.testing.assert_array_equal(stored(Masks(masks=[saved(TWO * 255, "WEBP")]))[0], TWO)
    with pytest.raises(DataError, match="look like photos"):
        Masks(masks=[np.random.default_rng(0).integers(0, 256, IDS.shape)]).prepare()


def test_each_fault_is_a_named_problem(tmp_path):
    small = tmp_path / "small.png"
    small.write_bytes(saved(IDS[:20]))
    faulty = [small, None, tmp_path / "none.png", b"text", saved(IDS, "JPEG"), IDS / 4, IDS + 5]
    builder = Masks(masks=[IDS, *faulty], class_names=list(TABLE), on_error="skip")
    assert kinds(builder) == [
        *("mask of another size", "missing mask", "missing mask", "unreadable mask"),
        *("mask saved as JPEG", "bad mask", "class id out of range"),
    ]
    assert f"{small}: the mask is 60x20, and its image is 60x40" in builder.info.problems[0].message
    assert builder.info.splits["train"].class_counts == {"ground": 1708, "roof": 384, "pool": 308}


@pytest.mark.parametrize("orientation", [3, 6, 7])
def test_a_mask_turns_and_shrinks_with_its_image(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    tagged = saved(IDS, exif=exif)
    turned = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(tagged))))

    class Turned(kerasrec.SegmentationBuilder):
        def generate(self, split):
            for mask in [IDS, tagged] + [turned] * (orientation > 4):
                yield {"image": saved(COLOURS[IDS], exif=exif), "mask": mask}

    for example in Turned(max_side=30).examples():
        np.testing.assert_array_equal(example["mask"], turned[::2, ::2])
        np.testing.assert_array_equal(example["image"], COLOURS[example["mask"]])


def test_classes_are_renamed_merged_and_chosen():
    def read(**options):
        builder = Masks(masks=[IDS], table=TABLE, **options)
        return builder.info.class_names, stored(builder)[0, [0, 10, 30], [0, 10, 40]].tolist()

    assert read(classes=["pool", "ground"]) == (["pool", "ground"], [1, 255, 0])
    assert read(class_map={"pool": "ground", 1: "top"}) == (["ground", "top"], [0, 1, 0])
    assert read(class_map={"ground": None}) == (["roof", "pool"], [255, 0, 1])
    with pytest.raises(OptionError, match="rooof"):
        read(classes=["rooof"])
    with pytest.raises(OptionError, match=r"class_map=\{1: 'a', 2: 'b', 3: 'c'\}"):
        Masks(masks=[IDS + 1], class_names=["a", "b", "c"]).prepare()


def test_objects_are_painted_in_order_over_the_background():
    roof = {"polygons": [[6, 4, 30, 4, 30, 20, 6, 20]]}
    pool = {"polygons": [[0.6, 0.6, 58 / 60, 0.6, 58 / 60, 0.95, 0.6, 0.95]], "relative": True}
    crowd = {"size": [40, 60], "counts": [0, 40, 2360]}
    masks = [{"objects": [("tree", IDS == 1), ("roof", roof), ("pool", pool), (None, crowd)]}]
    builder, is_crowd = Masks(masks=masks), np.arange(60) == 0
    assert builder.info.class_names == ["background", "pool", "roof"]
    np.testing.assert_array_equal(stored(builder)[0], np.where(is_crowd, 255, shades(0, 2, 1)))
    builder = Masks(masks=masks, classes=["tree"])
    assert builder.info.class_names == ["background", "tree"]
    np.testing.assert_array_equal(stored(builder)[0], np.where(is_crowd, 255, IDS == 1))


def test_the_hold_out_follows_the_rarest_class_and_info_counts_pixels():
    builder = Masks(masks=[VOID] * 16 + [IDS] * 4, validation_split=0.25)
    held = builder.info.splits["validation"]
    assert held.class_counts == {"0": 5 * 1708, "1": 5 * 384, "2": 308}
    assert held.statistics["class_shares"]["2"] == pytest.approx(308 / (12000 - 4 * 308))
    assert held.statistics["share_ignored"] == pytest.approx(4 * 308 / 12000)
    weights = builder.info.class_weights
    assert weights[2] * 3 * 308 == pytest.approx(weights[0] * 15 * 1708)


def test_a_batch_has_each_label_mode_and_ignores_its_padding():
    builder = Masks(masks=[VOID] * 3)

    def targets(**options):
        options = {"image_size": 60, "resize": "pad", "batch_size": 3, **options}
        return next(builder.as_dataset(**options).as_numpy_iterator())[1]

    ids = np.array([np.pad(VOID, [(0, 20), (0, 0)], constant_values=255)] * 3, np.int32)
    for options in ({}, {"streaming": True}, {"cache": "disk"}):
        np.testing.assert_array_equal(targets(**options), ids, strict=True)
    hot = (ids[..., None] == (0, 1)).astype(np.float32)
    np.testing.assert_array_equal(targets(label_mode="categorical"), hot, strict=True)
    first = targets(label_mode="categorical", data_format="channels_first")
    np.testing.assert_array_equal(first, hot.transpose(0, 3, 1, 2))
    with pytest.warns(UserWarning, match="count as class 0"):
        np.testing.assert_array_equal(targets(label_mode="binary"), hot[..., 1:], strict=True)


def test_it_serves_in_any_schema_and_opens_in_tfds(tmp_path):
    class Changes(kerasrec.Builder):
        inputs = {"before": features.Image(), "after": features.Image()}
        targets = {"cover": features.Mask(colors=TABLE), "change": features.Mask()}

        def generate(self, split):
            for number in range(3):
                yield COLOURS[IDS], COLOURS[IDS] + number, COLOURS[IDS], TWO * 255

    builder = Changes()
    assert builder.info.features["change"].class_names == ["0", "255"]
    dataset = builder.as_dataset(augment=augment.RandomFlip(1, 1))
    ((images, masks),) = dataset.as_numpy_iterator()
    np.testing.assert_array_equal(masks["cover"][0], IDS[::-1, ::-1])
    np.testing.assert_array_equal(masks["change"], images["before"].any(axis=3))
    kerasrec.testing.check_builder(builder, fit=False)
    assert "cover: pixels of" in kerasrec.report(builder, tmp_path / "a.html").read_text()
    tfds = pytest.importorskip("tensorflow_datasets")
    opened = tfds.builder_from_directory(builder.info.path).as_dataset(split="train")
    np.testing.assert_array_equal(next(iter(opened))["cover"][..., 0], IDS)


def test_show_tints_each_class_but_the_background():
    names = ["background", "roof", "pool"]
    sheet = np.asarray(kerasrec.show(Masks(masks=[IDS], class_names=names)))
    ground, roof, pool = (sheet[34 + 5 * y, 8 + 5 * x] for y, x in [(1, 1), (5, 7), (25, 37)])
    assert ground.tolist() == [100] * 3
    assert len({tuple(ground), tuple(roof), tuple(pool)}) == 3
