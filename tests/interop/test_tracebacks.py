import inspect
import traceback
from pathlib import Path

import pytest

import kerasrec
from kerasrec import KerasrecError, augment, features
from kerasrec.preparing import holdout
from tests.builders import Texts, start_python
from tests.tiny_sources import reviews


def printed(call):
    with pytest.raises(Exception) as caught:
        call()
    return "".join(traceback.format_exception(caught.value))


def files_in(text):
    return {line.split('"')[1] for line in text.splitlines() if line.startswith('  File "')}


def empty():
    return Texts(rows=[("", "a")])


def clashing():
    class Seeded(kerasrec.Builder):
        seed: int = 0


def damaged_records():
    Path("a.tfrecord").write_bytes(b"no records in here")
    return list(kerasrec.records.read("a.tfrecord"))


def damaged_store():
    builder = kerasrec.builder(reviews("r.csv"))
    examples = builder.examples()
    (shard,) = Path(builder.info.path).glob("*.tfrecord*")
    shard.write_bytes(shard.read_bytes()[::-1])
    return list(examples)


MISTAKES = {
    "load": lambda: kerasrec.load("gone/"),
    "builder": lambda: kerasrec.builder("topics", class_names="gone.txt"),
    "constructor": lambda: Texts(rows=[], max_length=0),
    "class": clashing,
    "info": lambda: empty().info,
    "prepare": lambda: empty().prepare(),
    "as_dataset": lambda: empty().as_dataset(augment="albumentations.Resize"),
    "a library's refusal": lambda: empty().as_dataset(augment={"albumentations.Blur": {"p": 9}}),
    "examples": lambda: empty().examples(),
    "iteration": damaged_store,
    "encode": lambda: empty().encode("a"),
    "decode": lambda: empty().decode([1]),
    "show": lambda: kerasrec.show(empty()),
    "report": lambda: kerasrec.report(empty()),
    "profile": lambda: kerasrec.profile(empty()),
    "autotune": lambda: kerasrec.autotune(None, None),
    "check_builder": lambda: kerasrec.testing.check_builder(empty()),
    "step": lambda: augment.RandomFlip(2),
    "image_augmentor": lambda: kerasrec.image_augmentor(flip=1),
    "feature": lambda: features.Text(max_length=0),
    "read": lambda: kerasrec.records.read("gone.tfrecord"),
    "reading": damaged_records,
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_shows_only_the_users_lines_and_the_message(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = printed(MISTAKES[name])
    assert files_in(text) == {__file__}, text
    assert text.count("Traceback") == 1
    assert "\nkerasrec." in text


def test_a_script_prints_four_lines():
    errors = start_python("import kerasrec\nkerasrec.builder('topics', max_length=0)").communicate()
    assert [line.split()[0] for line in errors[1].splitlines() if line[:4] != "    "] == [
        "Traceback",
        "File",
        "kerasrec.core.errors.OptionError:",
    ]


def test_debugging_shows_everything(monkeypatch):
    monkeypatch.setenv("KERASREC_DEBUG", "1")
    assert "in find_or_prepare" in printed(lambda: empty().info)


class Failing(kerasrec.TextClassificationBuilder):
    how: str

    def generate(self, split):
        if self.how == "through us":
            kerasrec.records.read("gone.tfrecord")
        try:
            yield {}["text"]
        except KeyError as error:
            if self.how == "wrapped":
                raise kerasrec.DataError("My own words.") from error
            raise


@pytest.mark.parametrize(
    ("how", "line"),
    [("plain", '{}["text"]'), ("wrapped", '{}["text"]'), ("through us", 'read("gone.tfrecord")')],
)
def test_the_frames_of_generate_are_kept(how, line):
    text = printed(Failing(how=how).prepare)
    assert line in text
    assert files_in(text) == {__file__}


@pytest.mark.parametrize("tool", ["show", "profile"])
def test_the_frames_of_a_step_are_kept(tool):
    def step(example, rng):
        return example["nope"]

    assert 'return example["nope"]' in printed(
        lambda: getattr(kerasrec, tool)("shapes", augment=step)
    )


def test_a_bug_keeps_its_whole_traceback(tmp_path, monkeypatch):
    monkeypatch.setattr(holdout, "held_out", None)
    text = printed(kerasrec.builder(reviews(tmp_path / "r.csv"), validation_split=0.5).prepare)
    assert "in find_or_prepare" in text
    assert "in _assign_splits" in text


def test_a_bug_in_a_built_in_step_keeps_its_frames(monkeypatch):
    monkeypatch.setattr(augment.ColorJitter, "apply", None)
    with pytest.raises(KerasrecError) as caught:
        kerasrec.profile("shapes", augment=augment.ColorJitter())
    assert "step.apply(" in "".join(traceback.format_exception(caught.value))


def test_an_entry_looks_as_it_was_written():
    assert list(inspect.signature(kerasrec.load).parameters) == ["source", "split", "options"]
    assert list(inspect.signature(augment.RandomFlip).parameters) == ["horizontal", "vertical"]
    assert "batch_size: The number" in kerasrec.load.__doc__
    assert inspect.getsourcefile(inspect.unwrap(kerasrec.load)).endswith("loading.py")
