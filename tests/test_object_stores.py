"""Sources and stores in a bucket of a real S3-compatible server, which runs on loopback."""

import gzip
import os
import shutil
import uuid

import numpy as np
import pytest
import tensorflow as tf

import kerasrec
from benchmarks import s3_server
from benchmarks.s3_server import FAULTS, KEY, SECRET
from kerasrec.core import file_systems, files, remote_files
from kerasrec.core.errors import StoreError
from kerasrec.pipeline.datasets import pipeline_of
from kerasrec.preparing import building, chunks
from kerasrec.records import ranges, store
from kerasrec.viewing.templates import write_config
from tests.remote_access import forgetting_access, paint_classes

COUNT = 2000
WINDOWS = {"split": "train[:60]", "training": True, "batch_size": 10, "shuffle_buffer_size": 30}


class Numbered(kerasrec.TextClassificationBuilder):
    """The first token of an example is its number, plus two."""

    def generate(self, split):
        for number in range(COUNT):
            yield {"text": [number + 2, *[5] * 200], "label": int(number % 10 == 0)}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    s3fs = pytest.importorskip("s3fs")
    if not shutil.which("rclone"):
        pytest.skip("rclone is not on PATH")
    with (
        s3_server.serving(tmp_path_factory.mktemp("s3")) as proxy,
        pytest.MonkeyPatch.context() as patch,
        forgetting_access(),
    ):
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        # A request that had lost its options would go here too, and be refused.
        patch.setenv("AWS_ENDPOINT_URL", proxy.storage_options["endpoint_url"])
        patch.setenv("AWS_ACCESS_KEY_ID", "unknown-access-key")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "unknown-secret-key")
        patch.setattr(file_systems, "_PAUSES", (0,) * 5)
        patch.setattr(s3fs.S3FileSystem, "retries", 2)
        yield proxy


@pytest.fixture(scope="module")
def access(server):
    """botocore's own retries would sleep for seconds."""
    quick = {"config_kwargs": {"retries": {"total_max_attempts": 1}}}
    return {"storage_options": server.storage_options | quick}


@pytest.fixture(autouse=True)
def _sound(server):
    server.reset()


def new_bucket(server):
    (folder := server.folder / uuid.uuid4().hex).mkdir()
    return folder, f"s3://{folder.name}"


def local(server, url):
    return server.folder / url.removeprefix("s3://")


@pytest.fixture(scope="module")
def numbered(server, access):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "_CHUNK_EXAMPLES", 500)
        patch.setattr(building, "_SHARD_BYTES", (1, 1))
        return Numbered(data_dir=new_bucket(server)[1], **access).info.path


def numbers(dataset):
    return [number - 2 for inputs, _ in dataset.as_numpy_iterator() for number in inputs[:, 0]]


def stored_bytes(server, url):
    return sum(path.stat().st_size for path in local(server, url).iterdir())


def test_a_source_is_listed_in_few_requests_and_read_side_by_side(server, access, tmp_path):
    folder, url = new_bucket(server)
    paint_classes(folder / "pets", 60)
    server.reset(delay=0.01)
    remote = kerasrec.builder(f"{url}/pets", data_dir=tmp_path, **access)
    remote.prepare()
    assert server.counts["GET"] + server.counts["HEAD"] < 60 + 40
    assert server.most_at_once > 4
    on_disk = kerasrec.builder(folder / "pets")
    for ours, theirs in zip(remote.examples(), on_disk.examples(), strict=True):
        np.testing.assert_equal(ours, theirs)

    server.reset()
    assert (
        kerasrec.builder(f"{url}/pets", data_dir=tmp_path, **access).info.path == remote.info.path
    )
    assert server.counts["GET"] + server.counts["HEAD"] < 30


def test_each_load_sees_the_bucket_as_it_is(server, access):
    folder, url = new_bucket(server)
    (table := folder / "t.csv").write_text("text,label\nup,a\ndown,b\n")

    def texts():
        builder = kerasrec.builder(url, tokenizer=None, on_error="skip", **access)
        return [each["text"] for each in builder.examples()]

    assert texts() == ["up", "down"]
    # The same size, in the same second.
    then = table.stat().st_mtime_ns
    table.write_text("text,label\nup,a\nleft,b\n")
    os.utime(table, ns=(then, then))
    assert texts() == ["up", "left"]


def test_a_paged_listing_survives_faults(server, access):
    folder, url = new_bucket(server)
    names = sorted(f"{number % 3}/{number}" for number in range(1100))
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()
    file_systems.noted({"path": url, **access})
    server.reset(faults=[*FAULTS[::-1], ""], only="continuation-token")
    assert files.walk_remote(url) == names
    assert all(server.counts[fault] for fault in FAULTS)


@pytest.mark.parametrize("options", [{}, WINDOWS, {"streaming": False}, {"balance": True}])
def test_an_epoch_is_that_of_a_local_store_and_fetches_it_once(server, access, numbered, options):
    remote = kerasrec.load(numbered, seed=1, **options, **access)
    streams = pipeline_of(remote).options.streaming
    assert streams == (options in ({}, WINDOWS))
    server.reset()
    on_disk = kerasrec.load(local(server, numbered), seed=1, **{**options, "streaming": streams})
    assert numbers(remote) == numbers(on_disk)
    assert 0 < server.counts["bytes"] <= 1.2 * stored_bytes(server, numbered)


@pytest.mark.parametrize("is_paged", [True, False])
def test_records_come_in_any_order_through_faults(server, access, numbered, monkeypatch, is_paged):
    monkeypatch.setattr(store, "_LARGEST_PAGED_STORE", is_paged << 30)
    monkeypatch.setattr(ranges, "_PAGE_BYTES", 50_000)
    file_systems.noted({"path": numbered, **access})
    remote, on_disk = store.Store(numbered), store.Store(str(local(server, numbered)))
    chosen = np.random.default_rng(0).integers(COUNT, size=25 + 2000 * is_paged)
    server.reset(faults=["503", "", "", "drop", "", "", "cut", "", ""])
    assert remote.read(chosen) == on_disk.read(chosen)
    assert all(server.counts[fault] for fault in FAULTS)


def test_ranges_go_by_signed_links_unless_the_server_refuses_them(server, access, numbered):
    # Other options make another file system, whose refusals no other test meets.
    options = access["storage_options"] | {"default_block_size": 1 << 23}
    file_systems.noted({"path": numbered, "storage_options": options})
    url = f"{numbered}/kerasrec.json"
    content = local(server, url).read_bytes()
    assert remote_files.read_range(url, 5, 50) == content[5:50]
    assert server.counts["links"] == server.counts["GET"] == 1
    server.reset(faults=["503"], only="X-Amz-Signature")
    assert bytes(remote_files.read_range(url, n, n + 1)[0] for n in range(12)) == content[:12]
    assert server.counts["links"] == 8


def test_a_failing_server_costs_no_example(server, access):
    folder, url = new_bucket(server)
    paint_classes(folder / "pets", 20)
    file_systems.noted({"path": url, **access})
    assert files.exists(url)
    server.reset(faults=[each for fault in FAULTS for each in ("", "", "", "", "", "", fault)])
    builder = kerasrec.builder(f"{url}/pets", data_dir=f"{url}/stores", **access)
    seen = [image[0, 0, 0] for images, _ in builder.as_dataset(image_size=8) for image in images]
    assert sorted(seen) == [10 * number for number in range(20)]
    assert not builder.info.problems
    assert all(server.counts[fault] for fault in FAULTS)


def test_a_file_that_cannot_be_fetched_is_an_error_and_not_left_out(server, access, tmp_path):
    folder, url = new_bucket(server)
    paint_classes(folder, 20)
    server.reset(faults=["503"], only="/7.png")
    with pytest.raises(kerasrec.KerasrecError, match=r"7\.png cannot be reached.*retries have"):
        kerasrec.builder(url, data_dir=tmp_path, on_error="skip", **access).prepare()
    assert not [*tmp_path.rglob("kerasrec.json")]


def test_an_epoch_ends_with_a_clear_error_once_the_retries_do(server, access, numbered):
    dataset = kerasrec.load(numbered, **access)
    server.reset(faults=["503"], only="tfrecord")
    with pytest.raises(tf.errors.OpError, match=r"tfrecord\S* cannot be reached, and the retries"):
        numbers(dataset)


@pytest.mark.parametrize("size", [0, 5000, None])
def test_a_harmed_shard_is_named(server, access, numbered, size):
    folder, url = new_bucket(server)
    shutil.copytree(local(server, numbered), folder / "store")
    file_systems.noted({"path": url, **access})
    opened = store.Store(f"{url}/store")
    shard = local(server, opened.shard_paths[1])
    shard.write_bytes(shard.read_bytes()[::-1][:size])
    with pytest.raises(StoreError, match=f"{shard.name} is damaged"):
        opened.streamed(np.arange(COUNT), 0, None)


def test_a_place_that_cannot_be_written_fails_before_the_work(server, access, monkeypatch):
    monkeypatch.setattr(building, "_Preparation", None)
    folder, url = new_bucket(server)
    wrong = {"storage_options": access["storage_options"] | {"secret": "another-secret"}}
    with pytest.raises(StoreError, match=f"Access to {url}.* is refused") as caught:
        Numbered(data_dir=url, **wrong).prepare()
    assert "another-secret" not in str(caught.value)
    server.reset(faults=["503"], only="PUT")
    with pytest.raises(kerasrec.KerasrecError, match="cannot be reached"):
        Numbered(data_dir=url, **access).prepare()
    assert not [*folder.iterdir()]


@pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")
def test_credentials_are_in_nothing_that_is_kept_or_shown(server, access, tmp_path):
    folder, url = new_bucket(server)
    paint_classes(folder, 6)
    (folder / "cat/broken.png").write_text("no image")
    options = {"data_dir": str(tmp_path), "on_error": "skip", **access}
    config = write_config(url, options, str(tmp_path / "pets.yaml"))
    assert server.storage_options["endpoint_url"] in config.read_text()
    builder = kerasrec.builder(config, **access)
    kerasrec.report(builder, tmp_path / "report.html")
    pipeline_of(builder.as_dataset()).loader.preprocessor.save(tmp_path / "preprocessor.zip")
    written = [path for path in tmp_path.rglob("*") if path.is_file()]
    kept = [(gzip.decompress if p.suffix == ".receipt" else bytes)(p.read_bytes()) for p in written]
    everything = repr([kept, builder, vars(builder), builder.info, builder.info.problems])
    assert "broken.png" in everything
    assert KEY not in everything and SECRET not in everything
    other = {"storage_options": server.storage_options}
    assert kerasrec.builder(url, **options | other).info.path == builder.info.path


def test_a_misspelt_storage_option_is_not_taken_for_a_failing_server(server):
    options = server.storage_options | {"secert": "a-misplaced-secret"}
    with forgetting_access(), pytest.raises(kerasrec.OptionError, match=r"not take.*'secert'"):
        kerasrec.builder(new_bucket(server)[1], storage_options=options)


def test_a_config_gives_the_options_also_by_scheme(server, numbered, tmp_path):
    options = ", ".join(f"{name}: '{value}'" for name, value in server.storage_options.items())
    config = tmp_path / "store.yaml"
    config.write_text(f"path: {numbered}\nstorage_options:\n  s3: {{{options}}}\n  gs: {{a: 1}}\n")
    with forgetting_access():
        assert kerasrec.builder(config).info.splits["train"].num_examples == COUNT


def test_a_reader_in_another_process_has_the_options(access, numbered):
    kerasrec.builder(numbered, **access)

    def reader():
        from kerasrec.core.files import children

        return children(numbered)

    assert "kerasrec.json" in [*kerasrec.readers.multiprocess_reader([reader])()]


def test_the_workers_of_a_service_cannot_read_a_bucket(access, numbered):
    with pytest.raises(kerasrec.KerasrecError, match="TensorFlow alone, which has no s3://"):
        kerasrec.load(numbered, service="grpc://127.0.0.1:1", **access)
