"""A cache on disk outlives its dataset and never changes a batch, whatever befalls its files."""

import errno
import io
import itertools
import json
import math
import os
import shutil
import warnings
from pathlib import Path

import albumentations as A
import keras
import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import kerasrec
from kerasrec import augment, features
from kerasrec.builders import state_of
from kerasrec.cli.commands import app
from kerasrec.core.errors import DataWarning, OptionError
from kerasrec.core.pipeline_options import Preset
from kerasrec.features.reading import StoreReader
from kerasrec.pipeline import cache_folder, packed_examples
from kerasrec.pipeline.datasets import pipeline_for
from kerasrec.pipeline.datasets import pipeline_of as pipeline_of_dataset
from kerasrec.pipeline.disk_cache import SLOT_BYTES, SharedFile
from kerasrec.pipeline.lazy_rows import LazyRows, checksums_of_runs
from tests.builders import Numbered, Painted, Photos

CROP = [augment.RandomResizedCrop(24), augment.RandomFlip()]
# A little more than one of `Photos` takes in the cache.
PHOTO_BYTES = 110 * 162 * 3


def encoded(number, kind="JPEG", side=100):
    file, coarse = io.BytesIO(), np.random.default_rng(number).integers(0, 256, (4, 4, 3), np.uint8)
    Image.fromarray(coarse).resize((side + number, side)).save(file, kind)
    return file.getvalue()


class Objects(kerasrec.DetectionBuilder):
    def generate(self, split):
        for number in range(4):
            masks = np.zeros((number, 100, 100 + number), np.uint8)
            masks[:, 10:40, 20:70] = 1
            yield {
                "image": encoded(number),
                "boxes": [[20, 10, 70, 40]] * number,
                "labels": [*range(number)],
                "masks": masks,
                "keypoints": np.tile([[30.0, 20, 2], [60, 30, 1]], (number, 1, 1)),
                "frame": number,
            }


class Everything(kerasrec.Builder):
    inputs = {"photo": features.Image(), "plan": features.Image(), "title": features.Text()}
    targets = {
        "rooms": features.Mask(),
        "tags": features.MultiLabel(),
        "kind": features.ClassLabel(),
        "price": features.Tensor(()),
    }

    def generate(self, split):
        for number in range(6):
            rooms = np.tri(100, 100 + number, number, np.uint8)
            images = {"photo": encoded(number), "plan": encoded(number, "PNG")}
            title, tags = f"flät {number % 2} of {number}", ["a", "b"][: number % 2 + 1]
            rest = {"title": title, "tags": tags, "kind": number % 2, "price": number / 3}
            yield images | rest | {"rooms": rooms}


class Captioned(kerasrec.Builder):
    inputs = {"photo": features.Image(), "title": features.Text()}
    targets = {"kind": features.ClassLabel()}

    def generate(self, split):
        for number in range(8):
            yield {
                "photo": encoded(number),
                "title": f"w{number} " * (number + 1),
                "kind": number % 2,
            }


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("KERASREC_DATA_DIR", str(tmp_path / "data"))
    # So that the tests' images are read in part, unless a step has shrunk them.
    monkeypatch.setattr(packed_examples, "_SMALLEST_IN_TAIL", 20_000)
    return tmp_path / "data"


@pytest.fixture
def reads(monkeypatch):
    """The numbers of the records that are read from any store."""
    numbers, fetch = [], StoreReader.fetch

    def counted(reader, own, *arguments):
        numbers.extend(own.tolist())
        return fetch(reader, own, *arguments)

    monkeypatch.setattr(StoreReader, "fetch", counted)
    return numbers


def opened(builder, split=None, **options):
    """A pipeline without its `tf.data` dataset, which would take most of the time."""
    options = {"cache": "persistent", "seed": 1, "image_size": 24} | options
    return pipeline_for(state_of(builder).reader, split, Preset(), options)


def epoch(pipeline, number=0):
    return pipeline.load(number, 0, pipeline.sampler.steps)


def fill(builder, **options):
    pipeline = opened(builder, **options)
    epoch(pipeline)
    pipeline.release()


def assert_as_uncached(builder, split=None, **options):
    expected = epoch(opened(builder, split, **options | {"cache": False}))
    np.testing.assert_equal(epoch(opened(builder, split, **options)), expected)


def caches(root):
    return [vars(each) for each in cache_folder.CacheFolder(root.as_posix()).caches()]


def files_named(root, name):
    return sorted(root.glob(f"{cache_folder.FOLDER_NAME}/*/{name}"))


def keep(example, rng):
    return example


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (Photos, {"augment": CROP}),
        (Photos, {"augment": augment.CutMix(), "label_mode": "categorical"}),
        (Painted, {"augment": [augment.CenterCrop(30), augment.ColorJitter()]}),
        (Objects, {"extra_fields": ["masks", "keypoints", "frame"]}),
        (Objects, {"extra_fields": ["masks"], "augment": augment.Mosaic()}),
        (Everything, {"augment": CROP}),
        (Captioned, {"input_format": "dict"}),
    ],
)
def test_a_later_dataset_reads_no_record_and_gives_the_same_batches(source, options, reads):
    builder = source()
    plain = opened(builder, **options, cache=False)
    expected = [epoch(plain, number) for number in range(2)]
    np.testing.assert_equal(epoch(opened(builder, **options)), expected[0])
    later = opened(builder, **options)
    reads.clear()
    np.testing.assert_equal(epoch(later, 1), expected[1])
    assert (reads, later.loader.cached) == ([], len(later.numbers))


def test_whatever_changes_an_example_has_a_cache_of_its_own(root):
    jitter = augment.ColorJitter()
    ways = [
        {"augment": CROP},
        {"augment": CROP, "channels": 1},
        {"augment": [*CROP, keep]},
        {},
        {"image_size": 20},
        {"resize": "pad"},
        {"preprocess": augment.Resize(24, interpolation="nearest")},
        {"augment": [augment.CenterCrop(50), jitter]},
        {"augment": [A.Resize(40, 40), jitter]},
        {"augment": [A.Resize(40, 40, interpolation=0), jitter]},
        {"augment": [keras.layers.CenterCrop(40, 40), jitter]},
        {
            "augment": [{"image_augmentor": {"output_shape": 24, "fill_mode": "CONSTANT"}}],
            "training": False,
        },
    ]
    builder = Captioned()
    for count, options in enumerate(ways, 1):
        assert_as_uncached(builder, **options)
        assert len(files_named(root, "cache.json")) == count, options


def test_other_content_code_or_decoders_do_not_find_it(root, monkeypatch):
    opened(Photos(count=2)).release()
    opened(Photos(count=3)).release()
    monkeypatch.setattr("simplejpeg.__version__", "99")
    opened(Photos(count=2)).release()
    monkeypatch.setattr(cache_folder, "code_digest", lambda: "later")
    opened(Photos(count=2)).release()
    assert sorted(each["state"] for each in caches(root)) == ["current", *["outdated"] * 3]


def test_slices_and_random_steps_share_one_cache(root, reads):
    builder = Photos()
    epoch(opened(builder, "train[:50%]", training=True, augment=CROP))
    reads.clear()
    other = {"augment": augment.RandomResizedCrop(40), "image_size": 40, "seed": 2, "batch_size": 5}
    whole = opened(builder, **other)
    assert whole.loader.cached == 6
    epoch(whole)
    assert (len(reads), len(caches(root))) == (6, 1)
    assert_as_uncached(builder, "train[50%:]", training=True, **other)


def test_folds_and_combinations_keep_their_own_ids():
    # Each fold has a vocabulary of its own, and each combination its own order of classes.
    def batches(cache):
        options = {"cache": cache, "image_size": 8, "seed": 1}
        datasets = [each for pair in Captioned().folds(2, **options) for each in pair]
        parts = [
            Photos(count=2, class_map={0: "a", 1: "b"}),
            Photos(count=2, class_map={0: "c", 1: "a"}),
        ]
        datasets += [kerasrec.combine(p).as_dataset(**options) for p in (parts, parts[::-1])]
        return [epoch(pipeline_of_dataset(each)) for each in datasets]

    with warnings.catch_warnings(action="ignore", category=DataWarning):
        np.testing.assert_equal(batches("persistent"), batches(False))


@pytest.mark.parametrize("height", [1, 7, 8, 9, 30])
def test_any_rows_of_an_image_take_one_read_of_little_more(height):
    image, sizes = np.random.default_rng(0).random((height, 5, 3), np.float32), []

    def read_into(rows, start):
        sizes.append(len(rows))
        rows.flat = np.frombuffer(image, np.float32, rows.size, start)
        return True

    lazy = LazyRows("<f4", image.shape, checksums_of_runs(image), read_into, pytest.fail)
    for top, bottom in itertools.combinations(range(height + 1), 2):
        np.testing.assert_equal(lazy[top:bottom, 1:3], image[top:bottom, 1:3])
        assert sizes.pop() < bottom - top + 2 * math.ceil(height / 8) and not sizes


def _flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "bit": _flip_a_bit,
    "cut": lambda path: os.truncate(path, path.stat().st_size // 2 - 3),
    "emptied": lambda path: os.truncate(path, 0),
    "noise": lambda path: path.write_bytes(np.random.default_rng(0).bytes(path.stat().st_size)),
    "shifted": lambda path: path.write_bytes(path.read_bytes()[SLOT_BYTES:]),
}


@pytest.mark.parametrize("name", ["examples.bin", "slots.bin", "cache.json"])
def test_damage_is_never_served_and_is_mended(root, reads, name):
    builder = Photos(count=6)
    expected = epoch(opened(builder, augment=CROP, cache=False))
    running = opened(builder, augment=CROP)
    for turn, damage in enumerate(DAMAGE.values()):
        epoch(running)
        damage(*files_named(root, name))
        # Every other time, a dataset that was open all along meets the damage first.
        if turn % 2:
            np.testing.assert_equal(epoch(running), expected)
        running = opened(builder, augment=CROP)
        np.testing.assert_equal(epoch(running), expected)
        reads.clear()
        np.testing.assert_equal(epoch(opened(builder, augment=CROP)), expected)
        assert reads == []


def test_damage_anywhere_in_an_image_is_noticed(root):
    builder = Photos(count=1)
    running = opened(builder, augment=augment.RandomFlip())
    expected, (path,) = epoch(running), files_named(root, "examples.bin")
    whole = path.read_bytes()
    for start in range(0, len(whole) - 64, 2500):
        path.write_bytes(whole[:start] + bytes([whole[start] ^ 1]) + whole[start + 1 :])
        np.testing.assert_equal(epoch(running), expected)
        assert path.read_bytes() == whole


def test_writers_at_once_keep_each_example_once(root, reads):
    builder = Photos()
    writers = [opened(builder, augment=CROP, batch_size=2, seed=seed) for seed in (1, 2)]
    for step in range(6):
        for writer in writers:
            writer.load(0, step, step + 1)
    assert sorted(reads) == [*range(12)]
    assert caches(root)[0]["num_bytes"] < 13 * PHOTO_BYTES
    assert_as_uncached(builder, augment=CROP)


@pytest.mark.parametrize("stop", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_write_that_ends_halfway_costs_one_example(root, monkeypatch, reads, stop):
    builder, write, sizes = Photos(), SharedFile.write, []
    expected = epoch(opened(builder, augment=CROP, cache=False))

    def failing(file, array, start):
        sizes.extend([array.nbytes] * (array.nbytes > 100))
        write(file, array[: len(array) // 2] if len(sizes) == 4 else array, start)
        if len(sizes) == 4:
            raise stop

    with monkeypatch.context() as patch:
        patch.setattr(SharedFile, "write", failing)
        if isinstance(stop, OSError):
            with pytest.warns(DataWarning, match="No space left. Images that it lacks") as given:
                np.testing.assert_equal(epoch(opened(builder, augment=CROP)), expected)
            assert len(given) == 1
        else:
            with pytest.raises(KeyboardInterrupt):
                epoch(opened(builder, augment=CROP))
    reads.clear()
    np.testing.assert_equal(epoch(opened(builder, augment=CROP)), expected)
    assert len(reads) == 9
    assert caches(root)[0]["num_bytes"] < 13 * PHOTO_BYTES


def test_the_limit_holds_for_all_caches_and_spares_those_in_use(root, monkeypatch):
    limit = 10 * PHOTO_BYTES
    monkeypatch.setenv("KERASREC_CACHE_BYTES", str(limit))

    def held():
        on_disk = (root / cache_folder.FOLDER_NAME).rglob("*")
        assert sum(path.stat().st_size for path in on_disk if path.is_file()) <= limit
        return sorted(each["num_bytes"] // (110 * 150 * 3) for each in caches(root))

    for count in (4, 3, 4):
        fill(Photos(count=count), augment=CROP)
    in_use = opened(Photos(count=5), augment=CROP)
    epoch(in_use)
    assert held() == [4, 5]
    with pytest.warns(DataWarning, match=f"may take {limit:,} bytes in all"):
        assert_as_uncached(Photos(), augment=CROP)
    assert held() == [5, 5]
    assert in_use.loader.cached == 5


def test_a_deleted_cache_is_still_served_and_grows_no_more(root):
    builder = Photos()
    running = opened(builder, augment=CROP, batch_size=4)
    running.load(0, 0, 1)
    shutil.rmtree(root / cache_folder.FOLDER_NAME)
    with pytest.warns(DataWarning, match="has been deleted"):
        served = epoch(running)
    np.testing.assert_equal(served, epoch(opened(builder, augment=CROP, batch_size=4, cache=False)))


class OwnResize(augment.Resize):
    pass


class Raw(kerasrec.ImageClassificationBuilder):
    def generate(self, split):
        return ((np.full((24, 24, 3), number, np.uint8), number) for number in range(3))


@pytest.mark.parametrize(
    ("source", "options", "limit", "cause"),
    [
        (Photos, {"preprocess": OwnResize(24)}, "", "OwnResize runs before the cache"),
        (Raw, {}, "", "stored as raw values"),
        (Photos, {}, "0", "may take 0 bytes"),
    ],
)
def test_where_it_cannot_be_kept_memory_serves(root, monkeypatch, source, options, limit, cause):
    monkeypatch.setenv("KERASREC_CACHE_BYTES", limit)
    with pytest.warns(DataWarning, match=f'acts as "auto".*{cause}'):
        pipeline = opened(source(), **options)
    np.testing.assert_equal(epoch(pipeline), epoch(opened(source(), **options, cache=False)))
    assert pipeline.loader.cached == len(pipeline.numbers)
    assert not any(path.stat().st_size for path in files_named(root, "*.bin"))


def test_what_has_no_meaning_is_refused(monkeypatch):
    with pytest.raises(OptionError, match="text classification data has none"):
        kerasrec.load(Numbered, cache="persistent")
    with pytest.raises(OptionError, match="streaming=False"):
        opened(Photos(), streaming=True)
    monkeypatch.setenv("KERASREC_CACHE_BYTES", "50 GB")
    with pytest.raises(OptionError, match=r"whole number of bytes.*'50 GB'"):
        opened(Photos())


def test_a_store_opened_by_its_path_is_left_as_it_is(root, tmp_path):

    store = shutil.copytree(
        state_of(Photos(data_dir=tmp_path / "elsewhere")).reader.store.path,
        tmp_path / "given" / "store",
    )
    before = {path: path.stat().st_mtime_ns for path in store.parent.rglob("*")}
    assert_as_uncached(kerasrec.builder(store))
    assert {path: path.stat().st_mtime_ns for path in store.parent.rglob("*")} == before
    assert [each["stores"] for each in caches(root)] == [[store.as_posix()]]


def test_a_read_only_data_folder_is_left_as_it_is(root, tmp_path, monkeypatch):
    builder, access = Photos(count=2, data_dir=tmp_path / "shared"), os.access
    builder.prepare()
    before = sorted((tmp_path / "shared").rglob("*"))
    # Permissions would not stop a test that runs as root.
    monkeypatch.setattr(
        os, "access", lambda p, mode: "shared" not in Path(p).parts and access(p, mode)
    )
    assert_as_uncached(builder)
    assert (sorted((tmp_path / "shared").rglob("*")), len(caches(root))) == (before, 1)


def test_it_moves_with_its_data_folder(tmp_path, reads):
    epoch(opened(Photos(data_dir=tmp_path / "one")))
    moved = opened(Photos(data_dir=shutil.copytree(tmp_path / "one", tmp_path / "other")))
    assert moved.loader.cached == 12
    assert len(caches(tmp_path / "other")) == 1


def test_the_command_lists_it_and_drops_it_with_its_store(root, tmp_path):
    def command(*words):
        result = CliRunner().invoke(app, ["cache", *words])
        assert result.exit_code == 0, result.output
        return result.output

    def states():
        return sorted(each["state"] for each in caches(root))

    photos = tmp_path / "photos"
    for number in range(3):
        (photos / f"c{number % 2}").mkdir(parents=True, exist_ok=True)
        (photos / f"c{number % 2}/{number}.jpg").write_bytes(encoded(number))
        if number:
            fill(kerasrec.builder(photos))
    listed = json.loads(command("--json"))["decoded"]
    assert sorted(each["state"] for each in listed) == ["current", "superseded"]
    shown = command("--clean")
    assert shown.count("Removed") == 2 and "1 persistent cache " in shown and "Resize" in shown
    assert states() == ["current"]

    in_use = opened(kerasrec.builder(photos))
    command("--clear-decoded")
    assert states() == ["in use"]
    in_use.release()
    store = in_use.store.path
    command("--clear-decoded")
    assert states() == [] and os.path.isdir(store)

    fill(kerasrec.builder(photos))
    shutil.rmtree(store)
    assert states() == ["store gone"]
    opened(Photos(count=2)).release()
    assert states() == ["current"]


def test_a_config_may_ask_for_it(root, tmp_path):
    config = tmp_path / "shapes.yaml"
    config.write_text("builder: shapes\ncache: persistent\nimage_size: 16\n")
    dataset = kerasrec.load(config, split="validation")
    count = sum(len(labels) for _, labels in dataset)
    assert pipeline_of_dataset(dataset).loader.cached == count
    assert [each["state"] for each in caches(root)] == ["in use"]


def test_the_temporary_cache_has_no_name_and_no_holes(root, reads):
    builder = Photos()
    pipeline = opened(builder, augment=CROP, cache="disk")
    before = sorted(root.rglob("*"))
    epoch(pipeline), epoch(pipeline, 1)
    assert (len(reads), sorted(root.rglob("*"))) == (12, before)
    assert pipeline.loader._example_cache._examples.size < 13 * PHOTO_BYTES
