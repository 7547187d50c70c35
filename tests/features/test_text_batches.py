"""`input_format`: the dict that KerasHub's backbones take."""

import itertools
import json

import keras
import numpy as np
import pytest
import tokenizers
from typer.testing import CliRunner

import kerasrec
from kerasrec import features
from kerasrec.builders import register_built_ins
from kerasrec.cli.commands import app
from kerasrec.core import registry
from tests.builders import Texts

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")

WORDS = ["<s>", "<pad>", "</s>", "<unk>", *"abcdefghijklmnopqrstuvwxyz"]
SPECIAL = {"cls": ["<s>", 0], "sep": ["</s>", 2]}
# The tokenizer's own settings for padding and cutting, which must not reach a batch.
LEFT_PADDED = {
    "padding": {
        "strategy": {"Fixed": 20},
        "direction": "Left",
        "pad_id": 2,
        "pad_type_id": 0,
        "pad_token": "</s>",
    },
    "truncation": {"direction": "Right", "max_length": 5, "strategy": "LongestFirst", "stride": 0},
}
DEFINITIONS = {
    "bert": {"post_processor": {"type": "BertProcessing", **SPECIAL}},
    "roberta": {"post_processor": {"type": "RobertaProcessing", **SPECIAL}},
    "bare": {},
    "left padded": {"post_processor": {"type": "BertProcessing", **SPECIAL}, **LEFT_PADDED},
}
# Every way in which a row of 8 or 9 can be too short for one text, the other, or both.
PAIRS = [
    (" ".join(WORDS[4 : 4 + first]), " ".join(WORDS[17 : 17 + second]))
    for first, second in itertools.product((1, 2, 3, 4, 5, 7, 11, 12), repeat=2)
]


def keep(example, rng):
    return example


def rows_of(pairs):
    return [{"text": a, "text_pair": b, "label": n % 2} for n, (a, b) in enumerate(pairs)]


def saved_tokenizer(folder, kind):
    ids = {word: number for number, word in enumerate(WORDS)}
    model = {"type": "WordLevel", "vocab": ids, "unk_token": "<unk>"}
    definition = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}}
    path = folder / "tokenizer.json"
    path.write_text(json.dumps({**definition, "model": model, **DEFINITIONS[kind]}))
    return path


def own_output(path, inputs, width, pad_id):
    tokenizer = tokenizers.Tokenizer.from_file(str(path)).compile()
    found = tokenizer.encode_batch(inputs, padding=None, truncation=tokenizers.Truncation(width))
    return {
        "token_ids": [each.ids + [pad_id] * (width - len(each)) for each in found],
        "padding_mask": [each.attention_mask + [0] * (width - len(each)) for each in found],
        "segment_ids": [each.type_ids + [0] * (width - len(each)) for each in found],
    }


def as_lists(inputs):
    return {key: np.asarray(rows).tolist() for key, rows in inputs.items()}


def served(builder, **options):
    options = {"input_format": "dict", "shuffle": False, "batch_size": 100, **options}
    return next(builder.as_dataset(**options).as_numpy_iterator())[0]


def unpadded(batches):
    """The ids and the segments of each row."""
    return [
        (ids[mask].tolist(), segments[mask].tolist())
        for x in batches
        for ids, mask, segments in zip(
            x["token_ids"], x["padding_mask"], x["segment_ids"], strict=True
        )
    ]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    path = saved_tokenizer(tmp_path_factory.mktemp("bert"), "bert")
    return Texts(rows=rows_of(PAIRS), tokenizer=f"hf:{path}", max_length=20)


@pytest.mark.parametrize(
    ("kind", "width", "pad_id"),
    [("bert", 8, 1), ("roberta", 9, 1), ("bare", 9, 1), ("left padded", 9, 2)],
)
@pytest.mark.parametrize("is_pair", [False, True])
def test_rows_are_the_tokenizers_own(tmp_path, kind, width, pad_id, is_pair):
    path = saved_tokenizer(tmp_path, kind)
    inputs = PAIRS if is_pair else [first for first, _ in PAIRS]
    rows = rows_of(PAIRS) if is_pair else [(text, 0) for text in inputs]
    builder = Texts(rows=rows, tokenizer=f"hf:{path}", max_length=width)
    expected = own_output(path, inputs, width, pad_id)
    assert as_lists(served(builder)) == expected
    assert as_lists(builder.encode(inputs, input_format="dict")) == expected


@pytest.mark.parametrize("width", [8, 9])
def test_words_are_joined_as_by_a_tokenizer_with_no_special_tokens(tmp_path, width):
    builder = Texts(rows=rows_of(PAIRS), max_length=width)
    expected = own_output(saved_tokenizer(tmp_path, "bare"), PAIRS, width, 1)
    own_ids = np.array([[*builder.info.vocabulary, word].index(word) for word in WORDS])
    own_ids[1] = 0
    expected["token_ids"] = own_ids[expected["token_ids"]].tolist()
    assert as_lists(served(builder)) == expected
    assert as_lists(builder.encode(PAIRS, input_format="dict")) == expected


@pytest.mark.parametrize("steps", [None, keep])
def test_the_id_that_pads_may_be_a_token(steps):
    builder = Texts(rows=rows_of([([5, 0], [0]), ([0], [7, 8, 0])]))
    inputs = served(builder, preprocess=steps)
    assert as_lists(inputs) == {
        "token_ids": [[5, 0, 0, 0], [0, 7, 8, 0]],
        "padding_mask": [[1, 1, 1, 0], [1, 1, 1, 1]],
        "segment_ids": [[0, 0, 1, 0], [0, 1, 1, 1]],
    }
    assert [inputs[key].dtype for key in sorted(inputs)] == [bool, np.int32, np.int32]


def test_segments_can_be_left_out(bert):
    expected = as_lists(served(bert))
    del expected["segment_ids"]
    assert as_lists(served(bert, input_format="dict_without_segments")) == expected
    assert as_lists(bert.encode(PAIRS, input_format="dict_without_segments")) == expected


@pytest.mark.parametrize("options", [{}, {"cache": False}, {"streaming": True}, {"augment": keep}])
def test_shards_of_buckets_hold_every_row_in_each_epoch(bert, options):
    expected = sorted(unpadded([bert.encode(PAIRS, input_format="dict")]))
    options = {"input_format": "dict", "length_buckets": True, "batch_size": 2, **options}
    shards = [bert.as_dataset(shard=(n, 2), seed=0, repeat=2, **options) for n in range(2)]
    batches = [x for shard in shards for x, _ in shard.as_numpy_iterator()]
    assert sorted(unpadded(batches)) == sorted(2 * expected)
    widths = {tuple(rows.shape[1] for rows in x.values()) for x in batches}
    assert widths == {(8, 8, 8), (16, 16, 16), (20, 20, 20)}


def test_a_stopped_run_resumes_with_the_batches_that_it_missed(bert, tmp_path):
    class Recorder(keras.Model):
        def call(self, inputs):
            return inputs["token_ids"]

        def train_step(self, data):
            if len(seen) == stop:
                raise KeyboardInterrupt
            seen.extend(unpadded([keras.tree.map_structure(np.asarray, data[0])]))
            return {}

    def run():
        model, dataset = Recorder(), bert.as_dataset(**options)
        model.compile(run_eagerly=True)
        resume = kerasrec.callbacks.Resume(dataset, tmp_path, save_freq=1)
        model.fit(dataset, callbacks=[resume], verbose=0)

    seen, stop, options = [], 32, {"input_format": "dict", "batch_size": 16, "seed": 1}
    with pytest.raises(KeyboardInterrupt):
        run()
    stop = None
    run()
    assert seen == unpadded(x for x, _ in bert.as_dataset(**options).as_numpy_iterator())


def test_a_function_sees_both_texts_before_they_are_joined(bert):
    def swap(example, rng):
        return {**example, "text": example["text_pair"], "text_pair": example["text"]}

    expected = bert.encode([pair[::-1] for pair in PAIRS], input_format="dict")
    assert as_lists(served(bert, augment=swap)) == as_lists(expected)


def test_each_text_input_of_a_builder_is_a_dict_and_a_target_is_not():
    class Posts(kerasrec.Builder):
        inputs = {"photo": features.Image(), "title": features.Text(), "ask": features.TextPair()}
        targets = {"answer": features.Text()}

        def generate(self, split):
            yield np.zeros((4, 4, 3), np.uint8), "a b", "c", "d d", "e f g"

    inputs, answers = next(iter(Posts().as_dataset(input_format="dict", augment="RandomFlip")))
    masks = {"padding_mask": [[1, 1]]}, {"padding_mask": [[1, 1, 1]]}
    assert as_lists(inputs["title"]) == {"token_ids": [[2, 3]], "segment_ids": [[0, 0]]} | masks[0]
    ask = {"token_ids": [[3, 2, 2]], "segment_ids": [[0, 1, 1]]}
    assert as_lists(inputs["ask"]) == ask | masks[1]
    assert answers.numpy().tolist() == [[2, 3, 4]]

    Posts.inputs = {"photo": features.Image(), **{name: features.ClassLabel() for name in "xyz"}}
    with pytest.raises(kerasrec.OptionError, match="`input_format` does not apply"):
        Posts().as_dataset(input_format="dict")


def test_what_cannot_be_a_dict_says_why(bert):
    with pytest.raises(kerasrec.OptionError, match="needs token ids, and `tokenizer` is None"):
        served(Texts(rows=rows_of(PAIRS[:2]), tokenizer=None))
    with pytest.raises(kerasrec.OptionError, match=r"`max_length` of at least 5.*Received: 4"):
        served(Texts(rows=rows_of(PAIRS[:2]), tokenizer=bert.tokenizer, max_length=4))
    with pytest.raises(kerasrec.OptionError, match=r"input_format.*'dict'"):
        bert.encode(PAIRS, input_format="dicts")


def test_show_and_decode_read_the_dict(bert):
    lines = str(kerasrec.show(bert, shuffle=False, input_format="dict")).splitlines()
    assert lines[1:7] == [
        *("  text   a", "  tokens <s> | a | </s>", "  ids    0 4 2"),
        *("  pair   n", "  tokens n | </s>", "  ids    17 2"),
    ]
    single = Texts(rows=[("Big cat", 0), ("cat", 1)])
    assert "  text   Big cat\n" in str(kerasrec.show(single, input_format="dict"))
    assert single.decode(served(single)) == ["big cat", "cat"]


def test_a_config_and_the_command_line_take_it(bert, tmp_path):
    config = tmp_path / "pairs.yaml"
    config.write_text(f"path: {bert.info.path}\ninput_format: dict")
    assert "segment_ids" in kerasrec.load(config).element_spec[0]
    kerasrec.testing.check_builder(config, fit=False)
    command = ["show", str(bert.info.path), "--set=input_format=dict", "--set=shuffle=false"]
    assert "  tokens n | </s>\n" in CliRunner().invoke(app, command).output


def test_a_builder_keeps_an_option_of_its_own_by_that_name(tmp_path, monkeypatch):
    register_built_ins()
    monkeypatch.setattr(registry, "_classes", dict(registry.registered()))

    class Logs(kerasrec.TextClassificationBuilder):
        name = "own_input_format"
        input_format: str = "csv"

        def generate(self, split):
            yield self.input_format, 0

    config = tmp_path / "logs.yaml"
    config.write_text("builder: own_input_format\ninput_format: xml")
    assert kerasrec.builder(config).input_format == "xml"
    for source in (Logs, "own_input_format", config):
        assert kerasrec.load(source, input_format="a b c").element_spec[0].shape[1] == 3
    assert "token_ids" in served(Logs(input_format="json"))
