"""Tiny KerasHub models, trained on batches as they come. `.ci/run` has an environment for them."""

import importlib.util

import keras
import numpy as np
import pytest
import tensorflow as tf

import kerasrec
from kerasrec.tuning.saved_models import load_model
from tests.builders import ROOT, Painted, Texts
from tests.test_docs import snippets

# Only its absence skips: a KerasHub that is installed and does not import must fail.
pytestmark = [
    pytest.mark.skipif(not importlib.util.find_spec("keras_hub"), reason="needs the `hub` extra"),
    pytest.mark.filterwarnings("ignore"),
]


@pytest.fixture(scope="module")
def manual():
    """The names that the manual's page leaves behind, once its models have been trained."""
    keras.utils.set_random_seed(0)
    names = {"__name__": "kerashub", "losses": []}
    try:
        for snippet in snippets(ROOT / "docs/kerashub.md", "py"):
            # The segmenter's few steps take far less time than tracing them would.
            tf.config.run_functions_eagerly("scorer" in names)
            exec(snippet, names)
            if "segmenter" in names:
                names["losses"] += names["segmenter"].history.history["loss"]
    finally:
        tf.config.run_functions_eagerly(False)
    return names


def test_bert_learns_single_texts(manual):
    test = manual["topics"].as_dataset("test", input_format="dict", batch_size=500)
    inputs, labels = next(iter(test))
    assert np.mean(np.argmax(manual["classifier"](inputs), axis=1) == labels) > 0.6


def test_bert_learns_from_the_second_text_of_a_pair(manual):
    pairs = [("A man sings.", "A man is singing."), ("A man sings.", "A cat sleeps.")]
    scores = manual["scorer"](manual["likeness"].encode(pairs, input_format="dict"))
    assert np.ravel(scores) == pytest.approx([5, 0], abs=1)


def test_a_segmenter_learns_with_both_losses_and_they_ignore_the_same_pixels(manual):
    shapes, segmenter = manual["shapes"], manual["segmenter"]
    assert 0 < manual["losses"][1] < manual["losses"][0] < np.log(shapes.info.num_classes)
    options = {**manual["options"], "training": False}
    images, ids = next(iter(shapes.as_dataset(**options)))
    _, one_hot = next(iter(shapes.as_dataset(label_mode="categorical", **options)))
    logits, share_counted = segmenter(images), np.mean(ids != 255)
    assert share_counted == 0.75
    dense = keras.losses.CategoricalCrossentropy(from_logits=True)(one_hot, logits)
    assert float(dense) == pytest.approx(share_counted * float(segmenter.loss(ids, logits)), 1e-4)


@pytest.mark.parametrize("family", ["DistilBert", "Roberta"])
def test_a_backbone_without_segments_is_never_fed_them(manual, family):
    models = manual["keras_hub"].models
    builder = Texts(rows=[("a b", 0), ("b c", 1)])
    backbone = getattr(models, f"{family}Backbone")(builder.info.vocabulary_size, **manual["TINY"])
    model = getattr(models, f"{family}TextClassifier")(backbone, 2, preprocessor=None)
    model.compile(run_eagerly=True)

    def outputs(input_format):
        return np.asarray(model(builder.encode(["a b", "b c"], input_format=input_format)))

    # The quirk of Keras that the refusal is for: the texts make no difference to the outputs.
    assert np.array_equal(*outputs("dict"))
    assert not np.array_equal(*outputs("dict_without_segments"))
    with pytest.raises(Exception, match='input_format="dict_without_segments"'):
        model.fit(builder.as_dataset(input_format="dict"), verbose=0)
    model.fit(kerasrec.load(builder, input_format="dict_without_segments"), verbose=0)
    by_hand = builder.as_dataset(input_format="dict").map(
        lambda x, y: ({key: x[key] for key in ("token_ids", "padding_mask")}, y)
    )
    assert np.isfinite(model.evaluate(by_hand, verbose=0)[0])


def test_a_backbone_without_segments_is_scored_on_the_tokens(manual):
    models = manual["keras_hub"].models
    builder = Texts(rows=[("a b", 0), ("a b", 1), ("b c", 0), ("b c", 1)])
    backbone = models.DistilBertBackbone(builder.info.vocabulary_size, **manual["TINY"])
    model = models.DistilBertTextClassifier(backbone, 2, preprocessor=None)
    model.compile(run_eagerly=True)
    formats = ("dict", "dict_without_segments")
    one, other = (kerasrec.evaluate(model, builder, input_format=each) for each in formats)
    assert [*one.mistakes] == [*other.mistakes]
    assert one.mistakes[0].score != one.mistakes[1].score


def test_a_saved_detector_is_scored_with_its_unsure_boxes_and_stays_as_it_is(manual, tmp_path):
    hub = manual["keras_hub"]
    encoder = hub.models.ResNetBackbone([64], [3], [64, 64], [1, 1], [1, 2], "basic_block")
    backbone = hub.models.RetinaNetBackbone(encoder, min_level=2, max_level=3, use_p5=False)
    made = hub.models.RetinaNetObjectDetector(backbone, 3, pre_logits_num_conv_layers=0)
    head = made.classification_head.prediction_layer
    head.kernel.assign(np.zeros(head.kernel.shape))
    head.bias.assign(np.full(head.bias.shape, -1))
    # Untrained offsets can overflow when they are decoded.
    for offsets in made.box_head.prediction_layer.weights:
        offsets.assign(np.zeros(offsets.shape))
    made.save(tmp_path / "detector.keras")
    model = load_model(str(tmp_path / "detector.keras"), compiled=False)

    # The last batch is short.
    dataset = Painted().as_dataset(image_size=32, batch_size=4)
    mistakes = kerasrec.evaluate(model, dataset).mistakes
    assert len(mistakes[0].scores)
    assert mistakes[0].scores == pytest.approx(1 / (1 + np.e))
    assert (model.prediction_decoder.confidence_threshold, model.predict_function) == (0.5, None)
    with pytest.raises(kerasrec.OptionError, match="bounding_box_format='yxyx'"):
        kerasrec.evaluate(model, Painted, bounding_box_format="xyxy")
    with pytest.raises(kerasrec.OptionError, match=r"boxes of 3 classes\. There are 4"):
        kerasrec.evaluate(model, Painted, class_names=[*"abcd"])
    converter = hub.layers.RetinaNetImageConverter(image_size=(64, 64))
    model.preprocessor = hub.models.RetinaNetObjectDetectorPreprocessor(converter)
    with pytest.raises(kerasrec.OptionError, match=r"image_size=\(64, 64\)"):
        kerasrec.evaluate(model, dataset)
