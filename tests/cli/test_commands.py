import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import kerasrec
from tests.tiny_sources import MARKUP, photos, reviews, table


def test_list_has_datasets_formats_and_configs(command):
    Path("configs").mkdir()
    Path("configs/mine.yaml").write_text("builder: topics")
    kinds = {each["name"]: each["kind"] for each in command("list", "--json").json}
    assert (kinds["shapes"], kinds["yolo"], kinds["mine"]) == ("dataset", "format", "config")
    assert all(name in command("list").out for name in kinds)


def test_prepare_shows_its_rate_and_makes_a_store(command):
    result = command("prepare", reviews("r.csv"), "--validation-split", "0.2")
    assert "train: 16, validation: 4" in result.out
    assert "/s" in result.err
    assert kerasrec.builder(result.out.split("Stored in ")[1].strip()).info.num_classes == 2


def test_info_gives_lengths_and_the_share_cut(command):
    arguments = "info", reviews("r.csv", 30), "--max-length", 4
    train = command(*arguments, "--json").json["splits"]["train"]
    assert train["class_counts"] == {"bad": 15, "good": 15}
    assert (train["longest"], train["share_cut"]) == (5, pytest.approx(1 / 3))
    assert "33.33%" in command(*arguments).out


def test_info_names_the_vocabulary_once(command):
    assert command("info", "topics").out.count("token ids (word)") == 1


def test_info_gives_image_sizes(command):
    assert "30 to 32" in command("info", photos(Path("pets"))).out


def test_info_counts_the_boxes_of_real_data(command, real_data):
    facts = command("info", real_data / "voc_bccd", "--json").json
    assert sum(split["num_boxes"] for split in facts["splits"].values()) == 4886
    assert [problem["kind"] for problem in facts["problems"]] == ["zero-area box"] * 2


def test_several_paths_are_one_source(command):
    result = command("info", reviews("a.csv", 4), reviews("b.csv", 6), "--json")
    assert result.json["splits"]["train"]["num_examples"] == 10


@pytest.mark.parametrize("name", ["info", "check", "show"])
def test_users_text_stays_text(command, name):
    table("t.csv", [(f"a {MARKUP}", MARKUP), ("b", "plain"), ("c", "plain"), ("d", "[/]")])
    result = command(name, "t.csv", *(["--class-names", "[plain]"] if name == "check" else []))
    assert "[bold red]x[/]\\x1b[2J" in result.out
    assert "\x1b" not in result.out + result.err


def test_check_passes_a_clean_source(command):
    result = command("check", reviews("r.csv"))
    assert (result.status, result.out) == (
        0,
        "No problems. The checksums of 20 records are right.\n",
    )


@pytest.mark.parametrize(
    ("sound", "options"), [(200, []), (4, []), (0, []), (200, ["--on-error", "raise"])]
)
def test_check_lists_every_problem_whatever_stops_a_load(command, sound, options):
    reviews("r.csv", sound, [("", "good")] * 12)
    result = command("check", "r.csv", "--json", *options)
    lines = [
        int(each["where"].rpartition(":")[2])
        for each in result.json["problems"]
        if each["kind"] == "empty text"
    ]
    assert (result.status, lines) == (1, list(range(sound + 2, sound + 14)))
    assert bool(result.json["refusal"]) == (sound < 200 or bool(options))
    assert command("check", "r.csv", *options).out.count("(example left out)\n") == 12


@pytest.mark.parametrize("pattern", ["*.tfrecord-*", "*.index", "vocabulary.json"])
@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: data[:-1] + b"~"])
def test_check_names_a_damaged_file_of_the_store(command, pattern, damage):
    store = Path(command("info", reviews("r.csv"), "--json").json["path"])
    (file,) = store.glob(pattern)
    file.write_bytes(damage(file.read_bytes()))
    for source in ("r.csv", store):
        result = command("check", source)
        assert result.status == 1
        assert f"{file} is damaged" in result.out


def test_show_writes_a_picture(command):
    assert command("show", photos(Path("pets")), "-o", "out/grid.png", "-n", 4).status == 0
    assert np.asarray(Image.open("out/grid.png")).std() > 20


def test_show_prints_texts_with_their_tokens(command):
    out = command("show", table("t.csv", [("Hello, 世界", "greeting"), ("bye", "parting")])).out
    assert "greeting\n  text   Hello, 世界\n  tokens hello | , | 世 | 界\n" in out


def test_report_writes_a_page(command):
    assert command("report", reviews("r.csv"), "-o", "r.html").out == "Wrote r.html\n"
    assert "review number" in Path("r.html").read_text()


def test_profile_prints_json(command):
    result = command("profile", reviews("r.csv"), "--batch-size", 4, "--json")
    assert result.status == 0
    assert "fetch" in str(result.json)


def test_an_error_inside_tf_data_is_one_message(command):
    store = Path(command("info", reviews("r.csv"), "--json").json["path"])
    (shard,) = store.glob("*.tfrecord-*")
    shard.write_bytes(shard.read_bytes()[:-1] + b"~")
    result = command("show", "r.csv", "--count", "20")
    assert result.status == 2
    assert result.err.startswith(f"Error: {shard} is damaged: record 19")
    assert result.err.endswith("to rebuild it.\n")
    assert result.err.count("\n") == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("info r.cvs", "Did you mean 'r.csv'?"),
        ("check r.cvs", "does not exist"),
        ("info r.csv --set max_lenght=3", "Did you mean 'max_length'?"),
        ("info r.csv --set batch_size=many", "`batch_size`"),
        ("info r.csv --set max_length", "KEY=VALUE"),
        ("info r.csv --max-length 3 --set max_length=4", "given twice"),
        ("info r.csv --set class_names=[a,", "not plain YAML"),
        ("show r.csv --split tain", "Did you mean 'train'?"),
        ("show r.csv -n 0", "`count` is from 1"),
        ("show r.csv -o r.csv", "must end in"),
        ("report r.csv -o r.csv", "must end in"),
        ("report r.csv -o r.csv/page.html", "cannot be written"),
        ("inspect r.csv", "not the start of a TFRecord file"),
        ("profile r.csv --model gone.keras", "cannot be loaded"),
    ],
)
def test_a_mistake_is_one_message(command, arguments, message):
    original = Path(reviews("r.csv")).read_bytes()
    result = command(*arguments.split())
    assert (result.status, result.out, result.err.count("Error: ")) == (2, "", 1)
    assert message in result.err
    assert Path("r.csv").read_bytes() == original


def test_init_writes_a_config_that_moves_with_its_data(command):
    photos(Path("project/pets"))
    command("init", "project/pets", "-o", "project/configs/pets.yaml", "--image-size", 8)
    shutil.move("project", "moved")
    assert kerasrec.load("moved/configs/pets.yaml").element_spec[0].shape[1:] == (8, 8, 3)


def test_init_never_overwrites(command):
    Path("r.yaml").write_text("mine")
    result = command("init", reviews("r.csv"))
    assert (result.status, Path("r.yaml").read_text()) == (2, "mine")


def test_cache_only_lists_until_asked_to_clean(command):
    for count in (10, 20):
        command("prepare", reviews("r.csv", count))
    assert "2 stores" in command("cache").out
    assert "1 stale" in command("cache").out
    assert "Removed" in command("cache", "--clean").out
    assert [each["state"] for each in command("cache", "--json").json["stores"]] == ["current"]


def test_inspect_fails_on_a_cut_file_and_keeps_the_count(command):
    kerasrec.records.write([{"text": "word", "label": n % 2} for n in range(5)], "r.tfrecord")
    Path("r.tfrecord").write_bytes(Path("r.tfrecord").read_bytes()[:-3])
    result = command("inspect", "r.tfrecord")
    assert result.status == 1
    assert "4 Example records" in result.out
    assert "record 4: the file is cut short" in result.out


def test_classes_are_chosen_and_mapped_by_flags(command):
    table("t.csv", [(f"text {n}", ["1.10", "true", "x", "y"][n % 4]) for n in range(16)])
    flags = "--class-map", "{1.10: a, x: a, y: null}", "--classes", "[true, a]"
    counts = command("info", "t.csv", *flags, "--json").json["splits"]["train"]["class_counts"]
    assert list(counts.items()) == [("true", 4), ("a", 8)]
    assert command("init", "t.csv", *flags).status == 0
    assert command("info", "t.yaml", "--json").json["splits"]["train"]["class_counts"] == counts


def test_info_says_how_the_source_was_read(command):
    printed = command("info", reviews("r.csv")).out.splitlines()
    sentences = kerasrec.builder("r.csv").info.how_read
    assert printed[1 : 1 + len(sentences)] == sentences != []


@pytest.mark.parametrize("name", ["info", "check"])
def test_problems_are_printed_once(command, name, monkeypatch):
    reviews("r.csv", more=[("", "good")])
    for _ in range(2):
        monkeypatch.setattr("kerasrec.interop.warning_place._given_by_subject", {})
        result = command(name, "r.csv")
        assert result.out.count("the text is empty") == 1
        assert "Warning" not in result.err
