import inspect
import re
import textwrap

import keras
import pytest
import tensorflow as tf

import kerasrec
from tests.builders import ROOT
from tests.test_docs import _registered


def public(module):
    """Each name in `__all__` with its value, and those of the modules among them."""
    for name in module.__all__:
        value = getattr(module, name)
        yield f"{module.__name__}.{name}", value
        if inspect.ismodule(value):
            yield from public(value)


def methods(name, value):
    """Those that a class adds, and not those that its base calls, such as a step's `apply`."""
    for key, member in vars(value).items() if inspect.isclass(value) else ():
        is_new = not any(hasattr(base, key) for base in value.__bases__)
        if inspect.isfunction(member) and is_new and (key[0] != "_" or key == "__call__"):
            yield f"{name}.{key}", member


PUBLIC = dict(public(kerasrec))
# By value, since some have two names.
CALLABLES = {value: name for name, value in PUBLIC.items() if callable(value)}
METHODS = {member: key for value, name in CALLABLES.items() for key, member in methods(name, value)}
NAMES = CALLABLES | METHODS


def examples(value):
    blocks = re.findall(r"```python\n(.*?)```", value.__doc__ or "", re.S)
    return [textwrap.dedent(block) for block in blocks]


@pytest.mark.parametrize("value", list(filter(examples, NAMES)), ids=NAMES.get)
def test_examples_run(value, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("kerasrec.core.registry._classes", _registered())
    # An example may assume these two imports, and a model that is compiled for "shapes".
    model = keras.Sequential(
        [keras.Input((32, 32, 3)), keras.layers.Flatten(), keras.layers.Dense(4, "softmax")]
    )
    model.compile("adam", "sparse_categorical_crossentropy")
    namespace = {"__name__": "example", "keras": keras, "kerasrec": kerasrec, "model": model}
    for example in examples(value):
        exec(example, namespace)
    # A step does nothing until a batch is made.
    for each in namespace.values():
        if isinstance(each, tf.data.Dataset):
            next(iter(each))


def test_every_public_module_is_in_the_reference():
    pages = "".join(page.read_text() for page in (ROOT / "docs/api").glob("*.md"))
    modules = {name for name, value in PUBLIC.items() if inspect.ismodule(value)}
    assert modules - set(re.findall(r"^::: (\S+)", pages, re.M)) == set()


def missing_from(value):
    """What a docstring lacks: the names of arguments, "Returns" and "Example"."""
    text = inspect.cleandoc(value.__doc__ or "")
    if inspect.isclass(value) and issubclass(value, Exception):
        return [] if text else ["a docstring"]
    # Users are given these, and never make one.
    if value in (kerasrec.DatasetInfo, kerasrec.Problem):
        return [] if "\nAttributes:\n" in text else ["Attributes"]
    signature = inspect.signature(value)
    section = "".join(re.findall(r"^Args:\n((?:    .*\n?)+)", text, re.M))
    documented = {"self", *re.findall(r"^    \**(\w+)(?: \(.*\))?:", section, re.M)}
    missing = [name for name in signature.parameters if name not in documented]
    gives_value = inspect.isfunction(value) and signature.return_annotation not in (None, "None")
    if gives_value and not re.search(r"^(Returns|Yields):$", text, re.M):
        missing.append("Returns")
    # A method may be shown in the example of its class.
    if value in CALLABLES and not examples(value):
        missing.append("Example")
    return missing


def test_everything_public_is_documented():
    assert {name: gaps for value, name in NAMES.items() if (gaps := missing_from(value))} == {}
