import keras
import pytest

import kerasrec


@pytest.fixture
def rows(command, tmp_path):
    """A table, and a model that says "cat" if a text begins with the commonest word."""
    lines = ["purr purr,cat", "purr,cat", "woof,dog", "purr woof,dog"]
    (tmp_path / "pets.csv").write_text("\n".join(["text,label", *lines]))
    builder = kerasrec.builder("pets.csv", class_names=["cat", "dog"])
    weights = [[3.0 * (word == "purr"), 1] for word in builder.info.vocabulary]
    first = keras.layers.Embedding(len(weights), 2, weights=[keras.ops.array(weights)])
    tokens = keras.Input((None,), dtype="int32")
    keras.Model(tokens, first(tokens[:, 0])).save("pets.keras")
    return builder


def test_a_saved_model_is_scored_for_people_and_for_programs(command, rows, tmp_path):
    status, out, _ = command("evaluate", "pets.keras", "pets.csv", "--report", "errors.html")
    assert status == 0
    assert out.startswith("4 examples of train\naccuracy 0.7500, macro_f1 0.7333\n")
    assert "1 mistake, the worst in:" in out
    assert "purr woof" in (tmp_path / "errors.html").read_text()

    # Here "woof" is the commonest word, and "cat" does not occur.
    (tmp_path / "more.csv").write_text("text,label\nwoof woof woof,dog\npurr,dog\n")
    kerasrec.Preprocessor.of(rows.as_dataset()).save("pets.json")
    found = command("evaluate", "pets.keras", "more.csv", "--like", "pets.json", "--json").json
    assert (found["split"], found["num_examples"]) == ("train", 2)
    assert found["metrics"]["accuracy"] == 0.5
    assert found["confusion"] == [[0, 0], [1, 1]]
    assert found["mistakes"] == [[*kerasrec.builder("more.csv").examples()][1]["id"]]


def test_a_model_that_holds_code_is_refused(command):
    keras.Sequential([keras.Input((2,)), keras.layers.Lambda(lambda x: x)]).save("code.keras")
    status, _, err = command("evaluate", "code.keras", "shapes")
    assert status == 2
    assert "kerasrec.evaluate(model, source) in Python" in err
    assert "must end in" in command("evaluate", "code.keras", "shapes", "-o", "pets.csv").err
