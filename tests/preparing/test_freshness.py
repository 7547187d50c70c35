"""A store is reused only if preparing again would give the same."""

import json
import os
import subprocess
import threading
from pathlib import Path

import cv2
import numpy as np
import pyarrow.csv
import pytest
from PIL import Image

import kerasrec
from kerasrec.datasets.formats import coco_json
from kerasrec.preparing import chunks
from tests.fresh_process import result_of
from tests.permissions import bound_by_permissions

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")
COUNT = 12


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def pictures(folder):
    paths = [folder / "ab"[number % 2] / f"{number}.png" for number in range(COUNT)]
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (20, 20), (number, 0, 0)).save(path)
    return paths


# Each writes a dataset, and returns how to open it and one file that it needs.
def image_folder(root):
    return lambda: kerasrec.builder(root), pictures(root)[0]


def text_folder(root):
    paths = [put(root / "ab"[n % 2] / f"{n}.txt", f"text {n}") for n in range(COUNT)]
    return lambda: kerasrec.builder(root), paths[0]


def image_table(root):
    paths = pictures(root / "far")
    rows = "".join(f"{path},{path.parent.name}\n" for path in paths)
    table = put(root / "near/labels.csv", f"image,label\n{rows}")
    return lambda: kerasrec.builder(table), paths[0]


def yolo_images(root):
    paths = pictures(root)
    for path in paths:
        put(path.with_suffix(".txt"), "0 0.5 0.5 0.5 0.5\n")
    return lambda: kerasrec.builder("yolo", path=root), paths[0]


def yolo_labels(root):
    load, image = yolo_images(root)
    return load, image.with_suffix(".txt")


def voc_annotations(root):
    box = "<xmin>2</xmin><ymin>2</ymin><xmax>9</xmax><ymax>9</ymax>"
    body = f"<object><name>cell</name><bndbox>{box}</bndbox></object>"
    paths = [
        put(p.with_suffix(".xml"), f"<annotation><filename>{p.name}</filename>{body}</annotation>")
        for p in pictures(root)
    ]
    return lambda: kerasrec.builder("pascal_voc", path=root), paths[0]


def coco_images(root, name="cell"):
    paths = pictures(root)
    content = {
        "images": [{"id": n, "file_name": str(p.relative_to(root))} for n, p in enumerate(paths)],
        "annotations": [
            {"id": n, "image_id": n, "category_id": 1, "bbox": [2, 2, 7, 7]} for n in range(COUNT)
        ],
        "categories": [{"id": 1, "name": name}],
    }
    put(root / "instances.json", json.dumps(content))
    return lambda: kerasrec.builder(root), paths[0]


def array_of_paths(root):
    paths = [*map(str, pictures(root))]
    return lambda: kerasrec.builder("arrays", x=paths, y=[0, 1] * 6), Path(paths[0])


def computed_paths(root):
    """kerasrec learns of these files only from `generate`."""
    backwards = [str(path)[::-1] for path in pictures(root)]

    class Computed(kerasrec.ImageClassificationBuilder):
        def generate(self, split):
            return ((path[::-1], "a") for path in backwards)

    return Computed, Path(backwards[0][::-1])


SOURCES = [
    *(image_folder, text_folder, image_table, yolo_images, yolo_labels, voc_annotations),
    *(coco_images, array_of_paths, computed_paths),
]


def size_and_store(load):
    info = load().info
    train = info.splits["train"]
    return train.statistics.get("num_boxes", train.num_examples), info.path


def before_and_after(load, mend):
    """The sizes, and whether each store was found again while nothing changed."""
    before = size_and_store(load), size_and_store(load)
    mend()
    after = size_and_store(load), size_and_store(load)
    return [before[0][0], after[0][0], before[0] == before[1] and after[0] == after[1]]


def with_permissions_mended(root):
    found = {}
    for source in SOURCES:
        load, file = source(Path(root, source.__name__))
        file.chmod(0)
        found[source.__name__] = before_and_after(load, lambda file=file: file.chmod(0o644))
    return found


def test_a_file_comes_in_once_its_permission_is_mended(tmp_path):
    found = result_of(with_permissions_mended, tmp_path, prefix=bound_by_permissions())
    assert found == {source.__name__: [COUNT - 1, COUNT, True] for source in SOURCES}


@pytest.mark.parametrize("is_link", [True, False], ids=["broken link", "missing"])
@pytest.mark.parametrize("source", SOURCES)
def test_a_file_comes_in_once_it_is_there(tmp_path, source, is_link):
    load, file = source(tmp_path / "set")
    away, target = file.rename(tmp_path / "away"), tmp_path / "target"
    if is_link:
        file.symlink_to(target)
    found = before_and_after(load, lambda: away.rename(target if is_link else file))
    assert found == [COUNT - 1, COUNT, True]


def test_a_corrupt_image_that_only_generate_names_comes_in_once_replaced(tmp_path):
    load, file = computed_paths(tmp_path)
    sound = file.read_bytes()
    file.write_bytes(sound[:40])
    assert before_and_after(load, lambda: file.write_bytes(sound)) == [COUNT - 1, COUNT, True]


def texts(builder):
    return [example["text"] for example in builder.examples()]


def test_a_named_file_that_appears_is_noticed(tmp_path):
    extra = tmp_path / "extra.txt"

    class Optional(kerasrec.TextClassificationBuilder):
        def generate(self, split):
            yield extra.read_text() if extra.exists() else "none", "a"

    assert texts(Optional()) == ["none"]
    extra.write_text("some")
    assert texts(Optional()) == ["some"]


def after_each_check(monkeypatch, *actions):
    """Runs one action as each chunk of two examples is checked."""
    waiting, gather = list(actions), chunks.gather

    def interrupted(*arguments):
        for raw in gather(*arguments):
            yield raw
            if waiting:
                waiting.pop(0)()

    monkeypatch.setattr(chunks, "_CHUNK_EXAMPLES", 2)
    monkeypatch.setattr(chunks, "gather", interrupted)


def write_texts(root, word, keep_times=False):
    for number in range(6):
        path = root / "ab"[number % 2] / f"{number}.txt"
        then = path.stat() if keep_times else None
        put(path, f"{word} {number}")
        if then:
            os.utime(path, ns=(then.st_atime_ns, then.st_mtime_ns))


def words(builder):
    return {text.split()[0] for text in texts(builder)}


@pytest.mark.parametrize("keep_times", [False, True])
def test_a_source_edited_while_it_is_read_is_read_again(tmp_path, monkeypatch, keep_times):
    write_texts(tmp_path, "old")
    after_each_check(monkeypatch, lambda: write_texts(tmp_path, "new", keep_times))
    first = kerasrec.builder(tmp_path)
    assert words(first) == {"new"}
    assert kerasrec.builder(tmp_path).info.path == first.info.path


def test_a_source_that_never_rests_is_refused(tmp_path, monkeypatch):
    write_texts(tmp_path / "set", "old")
    edits = (lambda n=n: write_texts(tmp_path / "set", f"new{n}") for n in range(12))
    after_each_check(monkeypatch, *edits)
    builder = kerasrec.builder(tmp_path / "set", data_dir=tmp_path / "stores")
    with pytest.raises(kerasrec.KerasrecError, match=r"changed while it was being read.*0\.txt"):
        builder.prepare()
    assert not list(tmp_path.rglob("kerasrec.json"))
    assert words(builder) == {"new11"}


def test_a_log_that_grows_in_the_source_folder_stops_nothing(tmp_path, monkeypatch):
    pictures(tmp_path)
    put(tmp_path / "a/nohup.out", "")

    class Watching(kerasrec.TextClassificationBuilder):
        def generate(self, split):
            yield from [("text", "a")] * 6

    edits = (lambda n=n: put(tmp_path / "a/nohup.out", "." * n) for n in range(1, 99))
    after_each_check(monkeypatch, *edits)
    assert len(texts(Watching(path=tmp_path))) == 6


@pytest.mark.parametrize("reader", ["python", "native", "remembered"])
@pytest.mark.parametrize("editor", ["thread", "process", "generate"])
def test_a_file_that_a_builder_names_is_read_again_if_edited(tmp_path, monkeypatch, reader, editor):
    table = put(tmp_path / "rows.csv", "text\nold")

    def edit():
        table.write_text("text\nnewer")

    def edit_elsewhere():
        if editor == "process":
            subprocess.run(["sh", "-c", 'printf "text\\nnewer" > "$0"', table], check=True)
        else:
            thread = threading.Thread(target=edit)
            thread.start()
            thread.join()

    class Named(kerasrec.TextClassificationBuilder):
        def generate(self, split):
            for _ in range(4):
                if reader == "native":
                    text = pyarrow.csv.read_csv(table)["text"][0].as_py()
                else:
                    text = table.read_text().split()[1]
                yield vars(self).setdefault("_text", text) if reader == "remembered" else text, "a"

    after_each_check(monkeypatch, edit if editor == "generate" else edit_elsewhere)
    first = Named()
    assert texts(first) == ["newer"] * 4
    assert Named().info.path == first.info.path
    table.write_text("text\nnewest")
    assert texts(Named()) == ["newest"] * 4


@pytest.mark.parametrize("is_native", [False, True])
def test_files_that_generate_writes_do_not_keep_it_running(tmp_path, is_native):
    crops, runs = tmp_path / "crops", []
    crops.mkdir()

    class Cropping(kerasrec.ImageClassificationBuilder):
        def generate(self, split):
            runs.append(split)
            path, pixels = crops / "0.png", np.zeros((4, 4, 3), np.uint8)
            cv2.imwrite(str(path), pixels) if is_native else Image.fromarray(pixels).save(path)
            yield path, "a"

    assert Cropping().info.path == Cropping().info.path
    # Python does not see who wrote the native one, so a second reading must agree.
    assert len(runs) == 1 + is_native


def test_annotations_edited_just_after_they_were_parsed(tmp_path, monkeypatch):
    load, _ = coco_images(tmp_path, "old")
    parse, waiting = coco_json._parse, ["new"]

    def parse_then_edit(path):
        parsed = parse(path)
        if waiting:
            coco_images(tmp_path, waiting.pop())
        return parsed

    monkeypatch.setattr(coco_json, "_parse", parse_then_edit)
    assert load().info.class_names == load().info.class_names == ["new"]


def test_a_builder_that_failed_reads_the_mended_source(tmp_path):
    table = put(tmp_path / "rows.csv", "text,label\ngood film,a\n,b\n")
    builder = kerasrec.builder(table, on_error="raise")
    with pytest.raises(kerasrec.KerasrecError, match="empty"):
        builder.prepare()
    table.write_text("label,text\na,good film\nb,bad film\n")
    assert texts(builder) == ["good film", "bad film"]
