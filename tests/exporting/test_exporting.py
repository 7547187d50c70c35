"""What is refused, and that a conversion is whole or absent."""

import errno
import os
from pathlib import Path

import numpy as np
import pytest

from kerasrec import OptionError
from kerasrec.exporting import destination
from kerasrec.exporting.folders import FoldersWriter
from tests.exporting.trips import export, noise, quiet, save


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pets")
    for number in range(4):
        save(folder / f"{'ab'[number % 2]}/{number}.jpg", noise(number))
    return quiet(folder)


def test_a_format_that_cannot_hold_the_task_names_those_that_can(pets, tmp_path):
    with pytest.raises(OptionError, match=r"image classification data.*'folders', 'csv'\.$"):
        pets.export(tmp_path / "out", "yolo")
    with pytest.raises(OptionError, match="Did you mean 'coco'"):
        pets.export(tmp_path / "out", "cocoo")
    with pytest.raises(OptionError, match="flat vectors"):
        quiet("arrays", x=np.eye(2), y=[0, 1]).export(tmp_path / "out", "csv")
    assert not os.listdir(tmp_path)


def test_nothing_is_overwritten(pets, tmp_path):
    (tmp_path / "mine").write_text("kept")
    (tmp_path / "link").symlink_to(tmp_path / "nowhere")
    for path in (tmp_path, tmp_path / "mine", tmp_path / "link"):
        with pytest.raises(OptionError, match="exists already"):
            pets.export(path, "csv")
    with pytest.raises(OptionError, match="cannot be written"):
        pets.export(tmp_path / "mine/out", "csv")
    assert sorted(os.listdir(tmp_path)) == ["link", "mine"]


def test_the_source_and_the_store_are_left_alone(pets, tmp_path):
    (tmp_path / "link").symlink_to(pets.path)
    for builder in (pets, quiet(pets.info.path)):
        for folder in (pets.path, pets.path / "a", tmp_path / "link", pets.info.path):
            with pytest.raises(OptionError, match="from which the data is read"):
                builder.export(Path(folder) / "out", "csv")


def test_a_folder_beside_a_table_or_the_working_directory_will_do(tmp_path, monkeypatch):
    (tmp_path / "a.csv").write_text("text,label\nGood one,pos\nBad one,neg\n")
    builder = quiet(tmp_path / "a.csv")
    (tmp_path / "out").mkdir()
    monkeypatch.chdir(tmp_path / "out")
    builder.export(".", "CSV")
    assert sorted(os.listdir()) == [".kerasrec-guarded-1", "classes.txt", "train.csv"]


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_failure_leaves_nothing(fault, pets, tmp_path, monkeypatch):
    def fail(writer):
        assert [*writer.folder.rglob("*.jpg")] and not (tmp_path / "new").exists()
        raise fault

    monkeypatch.setattr(FoldersWriter, "finish", fail)
    with pytest.raises((OptionError, KeyboardInterrupt), match=r"^$|No space left. Nothing"):
        pets.export(tmp_path / "new/out", "folders")
    assert not os.listdir(tmp_path)


def test_what_a_killed_conversion_left_is_removed(pets, tmp_path):
    with pytest.raises(ZeroDivisionError), destination.staged(tmp_path / "out") as folder:
        with pytest.raises(OptionError, match="Another conversion"):
            pets.export(tmp_path / "out", "folders")
        assert folder.is_dir()
        raise ZeroDivisionError
    save(folder / "train/a/half.jpg", noise(0))
    export(pets, tmp_path / "out", "folders")
    assert os.listdir(tmp_path) == ["out"] and len([*tmp_path.rglob("*.jpg")]) == 4
