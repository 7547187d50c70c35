"""Which bytes an image's file gets."""

import gc
import os
import shutil
import tracemalloc

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageOps

import kerasrec
from tests.exporting.trips import assert_same, builder_of, contents, export, noise, quiet, save

KINDS = (".jpg", ".png", ".bmp", ".webp", ".tif", ".gif")


@pytest.fixture
def photos(tmp_path):
    for number, suffix in enumerate(KINDS):
        save(tmp_path / f"photos/{'ab'[number % 2]}/{number}{suffix}", noise(number))
    save(tmp_path / "photos/a/turned.jpg", noise(7), orientation=6)
    save(tmp_path / "photos/b/alpha.png", np.dstack([noise(8), noise(9)[..., 0]]))
    return tmp_path / "photos"


def test_sound_files_are_copied_byte_for_byte(photos, tmp_path):
    builder = quiet(photos)
    moved = shutil.copytree(builder.info.path, tmp_path / "moved")
    packed = quiet(shutil.make_archive(tmp_path / "packed", "zip", photos))
    for name, each in {"source": builder, "store": quiet(moved), "zip": packed}.items():
        assert not export(each, tmp_path / name, "folders")
        assert contents(tmp_path / name, *KINDS) == contents(photos, *KINDS)


def test_a_store_does_without_files_that_are_gone_or_changed(photos, tmp_path):
    store = quiet(quiet(photos).info.path)
    save(photos / "a/2.bmp", noise(99))
    (photos / "b/3.webp").unlink()
    assert "2 images: saved from the checked pixels" in export(store, tmp_path / "a", "folders")
    shutil.rmtree(photos)
    export(store, tmp_path / "b", "folders")
    for name in "ab":
        assert_same(store, quiet(tmp_path / name), "image", "label")


def test_images_in_a_table_and_from_a_builder_keep_their_bytes(tmp_path):
    paths = [save(tmp_path / f"photos/{n}.png", noise(n), compress_level=0) for n in range(4)]
    cells = [{"bytes": path.read_bytes(), "path": None} for path in paths[:2]]
    pq.write_table(pa.table({"image": cells, "label": ["a", "b"]}), tmp_path / "rows.parquet")
    own = builder_of(kerasrec.ImageClassificationBuilder, [(path, "c") for path in paths[2:]])
    both = kerasrec.combine([tmp_path / "rows.parquet", own], weights=[1, 3])
    assert "`weights`" in export(both, tmp_path / "out", "folders")
    assert contents(tmp_path / "out", ".png") == contents(tmp_path / "photos", ".png")
    assert sorted(os.listdir(tmp_path / "out/train")) == ["a", "b", "c"]


def test_repaired_and_shrunk_images_are_written_as_checked(tmp_path):
    cut = save(tmp_path / "photos/a/cut.jpg", noise(0))
    whole = cut.read_bytes()
    cut.write_bytes(whole[:-2])
    save(tmp_path / "photos/b/large.png", noise(1, 60, 80))
    said = export(quiet(tmp_path / "photos", max_side=40), tmp_path / "out", "folders")
    assert "2 images: saved from the checked pixels, after a repair" in said
    assert (tmp_path / "out/train/a/cut.jpg").read_bytes() == whole
    assert Image.open(tmp_path / "out/train/b/large.png").size == (40, 30)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp"])
@pytest.mark.parametrize("exif", ["upright", "stored"])
def test_boxes_fit_whether_or_not_a_reader_obeys_exif(exif, suffix, tmp_path):
    pixels = np.zeros((100, 120, 3), np.uint8)
    pixels[:20, :40] = 255
    path = save(tmp_path / f"photos/a{suffix}", pixels, orientation=6)
    box = [80, 0, 100, 40] if exif == "upright" else [0, 0, 40, 20]
    example = {"image": path, "boxes": [box], "labels": ["lamp"]}
    builder = builder_of(kerasrec.DetectionBuilder, [example], exif=exif)
    assert "EXIF rotation" in export(builder, tmp_path / "out", "coco")
    (written,) = (tmp_path / "out/images/train").iterdir()
    for image in (Image.open(written), ImageOps.exif_transpose(Image.open(written))):
        assert np.mean(image.crop(box)) > 245
    assert_same(builder, quiet(tmp_path / "out"), "image", "boxes")
    if (exif, suffix) == ("stored", ".jpg"):
        assert (
            sum(a != b for a, b in zip(written.read_bytes(), path.read_bytes(), strict=True)) == 1
        )


def test_files_are_named_for_what_they_hold_and_never_collide(tmp_path):
    names = ["x/a.jpg", "y/A.jpg", "a.png", "b c#.jpg", "really-png.jpg", "d.gif"]
    formats = ["JPEG", "JPEG", "PNG", "JPEG", "PNG", "GIF"]
    examples = [
        {"id": name, "image": save(tmp_path / "photos" / name, noise(n), format=formats[n])}
        | {"boxes": [[1, 1, 9, 9 + n]], "labels": ["cat"]}
        for n, name in enumerate(names)
    ]
    builder = builder_of(kerasrec.DetectionBuilder, examples)
    assert "take no GIF" in export(builder, tmp_path / "yolo", "yolo")
    assert sorted(os.listdir(tmp_path / "yolo/images/train")) == [
        *("A-2.jpg", "a-3.png", "a.jpg", "b c#.jpg", "d.png", "really-png.png")
    ]
    assert "4 images: renamed" in export(builder, tmp_path / "voc", "voc")
    assert "b_c_" in (tmp_path / "voc/ImageSets/Main/train.txt").read_text().split()
    for format in ("yolo", "voc"):
        assert_same(builder, quiet(tmp_path / format), "image", "boxes")


def test_floats_share_one_scale(tmp_path):
    images = np.stack([noise(0) // 2, noise(1)])
    builder = quiet("arrays", x=images / 255, y=["a", "b"])
    assert "0 as black and 1 as white" in export(builder, tmp_path, "folders")
    np.testing.assert_array_equal(Image.open(next(tmp_path.glob("train/a/*"))), images[0])


def test_no_image_stays_in_memory(tmp_path):
    photos = [save(tmp_path / f"in/{n}.jpg", noise(n, 300, 300), quality=95) for n in range(8)]
    part = builder_of(kerasrec.ImageClassificationBuilder, [(path, "a") for path in photos])
    both = kerasrec.combine([part, part])
    export(both, tmp_path / "warm", "csv")
    tracemalloc.start()
    try:
        export(both, tmp_path / "out", "csv")
        gc.collect()
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 2 * photos[0].stat().st_size


def test_the_files_of_a_remote_source_are_copied_byte_for_byte(photos, tmp_path):
    url = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").put(str(photos), url, recursive=True)
    builder = quiet(url, data_dir=f"{url}-stores")
    assert not export(builder, tmp_path / "out", "folders")
    assert contents(tmp_path / "out", *KINDS) == contents(photos, *KINDS)


def test_a_record_gives_its_file_name(real_data, tmp_path):
    said = export(quiet(real_data / "tfod_raccoon/data/test.record"), tmp_path, "coco")
    names = os.listdir(tmp_path / "images/train")
    assert len(names) == 40 and all(name.startswith("raccoon-") for name in names)
    assert not said
