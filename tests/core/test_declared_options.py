import gc
import weakref
from typing import Any

from kerasrec.core.declared_options import options_model


def new_class():
    class Options:
        count: int = 1
        names: list[str] = ["a"]
        rows: Any = [1]

    return Options


def test_a_model_is_made_once_and_keeps_no_class_alive():
    kind = new_class()
    assert options_model(kind) is options_model(kind)
    held = weakref.ref(kind)
    del kind
    gc.collect()
    assert held() is None


def test_defaults_that_change_later_are_followed():
    base = new_class()
    kind = type("Derived", (base,), {})
    options_model(kind)
    base.names.append("b")
    base.rows.append(2)
    assert vars(options_model(kind)()) == {"count": 1, "names": ["a", "b"], "rows": [1, 2]}
    base.count = 2
    assert options_model(kind)().count == 2
    del base.count
    assert options_model(kind).model_fields["count"].is_required()


def test_instances_share_no_default():
    kind = new_class()
    first = options_model(kind)()
    first.names.append("b")
    first.rows.append(2)
    assert vars(options_model(kind)()) == {"count": 1, "names": ["a"], "rows": [1]}
