import json
import sys
import threading
from pathlib import Path

import cv2
import numpy as np
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability import prism_runner

import kerasrec
from kerasrec.core import paths
from kerasrec.preparing import beam, building, chunks
from tests.fresh_process import complaint, result_of
from tests.network import loopback_only

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")

PROCESSES = {"direct_running_mode": "multi_processing", "direct_num_workers": 2}


class Reviews(kerasrec.TextClassificationBuilder):
    def generate(self, split):
        for number in range(500):
            text = f"word{number % 37} and {number % 450}" if number % 90 else " "
            yield {"text": text, "label": "abc"[number % 3]}


class Pictures(kerasrec.DetectionBuilder):
    def generate(self, split):
        for number in range(250):
            image = cv2.imencode(".jpg", np.full((20, 30, 3), number, np.uint8))[1].tobytes()
            box = [1, 2, 10 if number % 70 else 40, 12]
            yield {"image": image if number % 60 else image[:99], "boxes": [box], "labels": ["x"]}


def contents(builder):
    found = {path.name: path.read_bytes() for path in Path(builder.info.path).iterdir()}
    # The origin tells of `data_dir`, which differs.
    return {**found, "kerasrec.json": {**json.loads(found["kerasrec.json"]), "origin": None}}


def both_ways(kind, folder, beam_options, only_elsewhere=False):
    """Builders that were prepared locally and by Beam, in several chunks and shards."""
    local, spread = (kind(data_dir=Path(folder, n), validation_split=0.2) for n in ("a", "b"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "_CHUNK_EXAMPLES", 100)
        patch.setattr(building, "_SHARD_BYTES", (1, 1))
        local.prepare()
        if only_elsewhere:
            patch.setattr(chunks, "_unspool", None)
        spread.prepare(beam_options=beam_options)
    return local, spread


def in_processes(folder):
    options = PipelineOptions([], **PROCESSES)
    local, spread = both_ways(Reviews, folder, options, only_elsewhere=True)
    return {
        "same files": contents(local) == contents(spread),
        "shards": sum("tfrecord" in name for name in contents(spread)),
        "problems": len(spread.info.problems),
        "has word": "word36" in spread.info.vocabulary,
    }


def test_worker_processes_make_the_local_store_byte_for_byte(tmp_path):
    found = result_of(in_processes, tmp_path, prefix=loopback_only())
    assert found == {"same files": True, "shards": 10, "problems": 6, "has word": True}


def test_images_and_their_problems_are_the_same_and_prism_is_not_fetched(tmp_path, monkeypatch):
    attempts = []
    monkeypatch.setattr(prism_runner.PrismRunner, "run_pipeline", lambda *_: attempts.append(1))
    local, spread = both_ways(Pictures, tmp_path, ["--runner=DirectRunner"])
    assert contents(local) == contents(spread)
    assert {each.action for each in spread.info.problems} >= {"example left out", "repaired"}
    assert not attempts


def test_a_fault_reads_as_it_does_locally_and_leaves_nothing(tmp_path):
    builder = Reviews(data_dir=tmp_path, on_error="raise")
    assert "the text is empty" in (local := complaint(builder.prepare))
    assert complaint(builder.prepare, beam_options=[]) == local
    assert not [path for path in tmp_path.glob("*/*") if path.is_dir()]


def test_a_workers_own_error_reaches_the_caller(tmp_path):
    with pytest.raises(kerasrec.KerasrecError, match=r"^`path` must name a file"):
        list(beam.OnBeam([], str(tmp_path))(paths.expand, [[]]))
    with pytest.raises(kerasrec.KerasrecError, match=r"(?s)Beam pipeline failed.*invalid literal"):
        list(beam.OnBeam([], str(tmp_path))(int, ["x"]))


def test_workers_that_cannot_see_the_folder_are_explained(tmp_path, monkeypatch):
    run = beam.OnBeam._run
    monkeypatch.setattr(beam.OnBeam, "_run", lambda self, at, n: run(self, f"{at}-elsewhere", n))
    monkeypatch.setattr(Reviews, "generate", None)
    with pytest.raises(kerasrec.KerasrecError, match=r"workers cannot see .* same path"):
        Reviews(data_dir=tmp_path).prepare(beam_options=["--runner=BundleBasedDirectRunner"])


def test_an_example_that_cannot_travel_is_explained(tmp_path):
    class Locked(kerasrec.TextClassificationBuilder):
        def generate(self, split):
            yield {"text": "a", "label": 0, "lock": threading.Lock()}

    with pytest.raises(kerasrec.KerasrecError, match="cannot be sent to Beam's workers"):
        Locked(data_dir=tmp_path).prepare(beam_options=[])


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("DirectRunner", "list of its flags"),
        (["--streaming"], "batch job"),
        (["--runner=PrismRunner"], "would download"),
        (["--runner=Sprinter"], "Sprinter"),
    ],
)
def test_options_that_cannot_work_are_refused(tmp_path, monkeypatch, options, named):
    monkeypatch.setattr(beam.OnBeam, "_run", None)
    with pytest.raises(kerasrec.KerasrecError, match=named):
        Reviews(data_dir=tmp_path).prepare(beam_options=options)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "apache_beam", None)
    with pytest.raises(kerasrec.KerasrecError, match=r"kerasrec\[beam\]"):
        Reviews(data_dir=tmp_path).prepare(beam_options=[])
