import csv
import importlib.util
import json
import re
import runpy
import subprocess
import sys

import pytest

import kerasrec
from kerasrec import cli
from tests.builders import ROOT


def in_this_process(command, run=subprocess.run, **options):
    """Stands in for `subprocess.run`, since a new process would import TensorFlow again."""
    if command[:3] != [sys.executable, "-m", "kerasrec"]:
        return run(command, **options)
    with pytest.raises(SystemExit) as ended:
        cli.run([*map(str, command[3:])])
    assert not ended.value.code
    return None


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    def output(script, *paths):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [script, *map(str, paths)])
        monkeypatch.setattr(subprocess, "run", in_this_process)
        runpy.run_path(str(ROOT / "examples" / script), run_name="__main__")
        return capsys.readouterr().out

    return output


def saved_accuracy(path, source):
    """The percentage of the saved answers that are right about the test split."""
    builder = kerasrec.builder(source)
    truths = {e["id"]: builder.info.class_names[e["label"]] for e in builder.examples("test")}
    rows = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
    assert [row["id"] for row in rows] == list(truths)
    return 100 * sum(row["label"] == truths[row["id"]] for row in rows) / len(rows)


def accuracy(output):
    return float(re.search(r"Held-out accuracy: ([\d.]+)%", output)[1])


@pytest.mark.filterwarnings("error::UserWarning")
def test_topics_can_be_learned_but_not_perfectly(run, tmp_path):
    score = accuracy(run("classify_text.py"))
    assert 70 < score < 100
    saved = saved_accuracy(tmp_path / "trained/text/answers.csv", "topics")
    assert saved == pytest.approx(score, abs=0.051)


@pytest.mark.filterwarnings("error::UserWarning")
def test_shapes_can_be_learned(run, tmp_path):
    assert accuracy(run("classify_images.py")) > 95
    assert saved_accuracy(tmp_path / "trained/images/answers.csv", "shapes") > 90


def test_sms_spam_reaches_97_percent(run, real_data):
    assert accuracy(run("classify_text.py", real_data / "text_sms_spam")) >= 97


# Only its absence skips: a KerasHub that is installed and does not import must fail.
@pytest.mark.skipif(not importlib.util.find_spec("keras_hub"), reason="needs the `hub` extra")
@pytest.mark.filterwarnings("ignore")
def test_retinanet_trains_with_falling_loss(run, real_data, tmp_path):
    output = run("detect_objects.py", real_data / "voc_bccd")
    losses = [float(loss) for loss in re.search(r"Training loss: (.*)", output)[1].split()]
    assert 0 < losses[-1] < 0.8 * losses[0]
    assert "Held-out mAP: 0." in output
    boxes = json.loads((tmp_path / "trained/detector/coco_results.json").read_text())
    assert boxes and {"image_id", "category_id", "bbox", "score"} <= boxes[0].keys()
