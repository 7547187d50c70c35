import pytest

from kerasrec import KerasrecError
from kerasrec.cli.flags import _options


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("8", 8),
        ("1e-1", 0.1),
        ("false", False),
        ("null", None),
        ("None", None),
        ("no", "no"),
        ("'8'", "8"),
        ('"\\t"', "\t"),
        ("[007, no, 猫]", ["007", "no", "猫"]),
        ("{train: a.csv}", {"train": "a.csv"}),
        *((text, text) for text in (",", "|", "#", "*.csv", "a #1", "a=b", "hf:x", "train[:8%]")),
    ],
)
def test_values_are_yaml_or_else_plain_text(text, value):
    assert _options({}, [f"key={text}"]) == {"key": value}


def test_a_path_flag_is_never_yaml():
    assert _options({"path": "2024", "image_size": "[4, 6]", "seed": None}, []) == {
        "path": "2024",
        "image_size": [4, 6],
    }


@pytest.mark.parametrize("text", ["[!!python/name:os.getcwd ]", "[" * 500, "[&a [*a]]", '"\x01"'])
def test_tags_and_endless_values_are_refused(text):
    with pytest.raises(KerasrecError):
        _options({}, [f"key={text}"])


def test_classes_need_no_brackets(tmp_path):
    (file := tmp_path / "names.txt").write_text("cat")
    given = {"dog": ["dog"], "5": ["5"], "cat, 1.10": ["cat", "1.10"], "['a, b']": ["a, b"]}
    for text, names in {**given, str(file): str(file)}.items():
        assert _options({"classes": text}, []) == {"classes": names}
    with pytest.raises(KerasrecError, match="a space after each colon"):
        _options({"class_map": "{1:bad}"}, [])
