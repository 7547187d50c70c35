import json

import numpy as np
import pytest

import kerasrec
from tests.builders import Texts


def tokens_of(text, **options):
    builder = Texts(rows=[(text, "a")], **options)
    return [builder.info.vocabulary[number] for number in builder.encode([text])[0]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("  Hello,   WORLD!\n", ["hello", ",", "world", "!"]),
        ("词汇很大，iPhone１５上市", [*"词汇很大,", "iphone15", *"上市"]),
        ("Cafe\u0301\u00a0café", ["café", "café"]),
        ("नमस्ते दुनिया", ["नमस्ते", "दुनिया"]),
        ("한국어 がぎ", ["한국어", "が", "ぎ"]),
        ("win £5👍", ["win", "£", "5", "👍"]),
    ],
)
def test_words(text, expected):
    assert tokens_of(text) == expected


def test_characters_are_kept_as_they_are():
    builder = Texts(rows=[("Ab 猫", "a")], tokenizer="char")
    assert tokens_of("Ab 猫", tokenizer="char") == ["A", "b", " ", "猫"]
    assert builder.decode(builder.encode("猫 Az")) == ["猫 A[UNK]"]


def test_the_vocabulary_comes_from_train_alone_by_frequency():
    rows = {"train": [("b a b c c c", "x")], "test": [("z z z z a", "x")]}
    builder = Texts(rows=rows, max_tokens=4)
    assert builder.info.vocabulary == ["", "[UNK]", "c", "b"]
    assert builder.encode(["z c", "", "B"]).tolist() == [[1, 2, 0, 0, 0, 0], [0] * 6, [3] + [0] * 5]


def test_held_out_words_stay_out_of_the_vocabulary():
    builder = Texts(rows=[(f"w{number}", "x") for number in range(20)], validation_split=0.25)
    assert set(builder.info.vocabulary[2:]) == {each["text"] for each in builder.examples("train")}


def test_no_train_split_shows_the_mapping_form():
    with pytest.raises(kerasrec.KerasrecError, match=r'path=\{"train"'):
        Texts(rows={"dev": [("a", "x")]}).prepare()


def test_encode_matches_the_batches_and_decode_undoes_it():
    builder = kerasrec.builder("topics")
    texts = [each["text"] for each in builder.examples("test")]
    served = np.concatenate([inputs for inputs, _ in builder.as_dataset("test")])
    np.testing.assert_array_equal(builder.encode(texts), served)
    assert builder.decode(served[0]) == texts[0].lower().replace(".", " .")


@pytest.mark.parametrize(("usual", "length", "share"), [(5, 5, 0.005), (600, 512, 1.0)])
def test_max_length_covers_99_percent_and_the_cut_is_reported(usual, length, share):
    rows = [(f"{n} " * usual, "x") for n in range(199)] + [("long " * 900, "x")]
    builder = Texts(rows=rows)
    assert builder.info.max_length == length
    assert builder.info.splits["train"].statistics["share_cut"] == share
    assert list(builder.examples())[-1]["text"] == "long " * 900


def test_given_ids_are_kept_whole():
    builder = Texts(rows=[([7, 1, 70_000], 4), (list(range(600)), 0)])
    inputs, labels = next(iter(builder.as_dataset(shuffle=False)))
    assert inputs.numpy().tolist() == [[7, 1, 70_000] + [0] * 597, list(range(600))]
    assert (labels.numpy().tolist(), builder.info.vocabulary_size) == ([4, 0], 70_001)


def test_no_tokenizer_gives_strings():
    dataset = kerasrec.load(
        Texts, rows=[("猫 a", "x"), ("b\0", "y")], tokenizer=None, shuffle=False
    )
    assert next(iter(dataset))[0].numpy().tolist() == ["猫 a".encode(), b"b\0"]


@pytest.mark.parametrize("text", [b"\xff", "\ud800", 3, [1.5], [-1], [2**31], [[1, 2]], None, " "])
def test_a_bad_text_is_left_out(text):
    with pytest.warns(kerasrec.DataWarning, match="example 1"):
        assert Texts(rows=[("fine", "x"), (text, "x")]).info.splits["train"].num_examples == 1


def test_a_pretrained_tokenizer_keeps_its_ids_its_padding_and_its_last_token(tmp_path):
    ids = {"<s>": 0, "<pad>": 1, "</s>": 2, "<unk>": 3, "a": 4, "b": 5}
    definition = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {"type": "BertProcessing", "cls": ["<s>", 0], "sep": ["</s>", 2]},
        "model": {"type": "WordLevel", "vocab": ids, "unk_token": "<unk>"},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(definition))
    builder = Texts(rows=[("a", "x"), ("b z a a", "y")], tokenizer=f"hf:{tmp_path}", max_length=4)
    expected = [[0, 4, 2, 1], [0, 5, 3, 2]]
    assert next(iter(builder.as_dataset(shuffle=False)))[0].numpy().tolist() == expected
    (tmp_path / "tokenizer.json").unlink()
    assert kerasrec.builder(builder.info.path).encode(["a", "b z a a"]).tolist() == expected


def test_a_tokenizer_from_the_hub():
    builder = Texts(rows=[("Hello world", "x")], tokenizer="hf:google-bert/bert-base-uncased")
    assert builder.encode("Hello world").tolist() == [[101, 7592, 2088, 102]]
    assert builder.decode([101, 7592, 2088, 102]) == "hello world"
