import importlib.util
import re
import runpy
import sys

import pytest

from tests.builders import ROOT


@pytest.fixture
def run(monkeypatch, capsys):
    def output(script, *paths):
        monkeypatch.setattr(sys, "argv", [script, *map(str, paths)])
        runpy.run_path(str(ROOT / "examples" / script), run_name="__main__")
        return capsys.readouterr().out

    return output


def accuracy(output):
    return float(re.search(r"Held-out accuracy: ([\d.]+)%", output)[1])


@pytest.mark.filterwarnings("error::UserWarning")
def test_topics_can_be_learned_but_not_perfectly(run):
    assert 70 < accuracy(run("classify_text.py")) < 100


@pytest.mark.filterwarnings("error::UserWarning")
def test_shapes_can_be_learned(run):
    assert accuracy(run("classify_images.py")) > 95


def test_sms_spam_reaches_97_percent(run, real_data):
    assert accuracy(run("classify_text.py", real_data / "text_sms_spam")) >= 97


# Only its absence skips: a KerasHub that is installed and does not import must fail.
@pytest.mark.skipif(not importlib.util.find_spec("keras_hub"), reason="needs the `hub` extra")
@pytest.mark.filterwarnings("ignore")
def test_retinanet_trains_with_falling_loss(run, real_data):
    output = run("detect_objects.py", real_data / "voc_bccd")
    losses = [float(loss) for loss in re.search(r"Training loss: (.*)", output)[1].split()]
    assert 0 < losses[-1] < 0.8 * losses[0]
