"""The names that `load` knows, each with what it is."""

import inspect

from kerasrec import config
from kerasrec.core import registry
from kerasrec.loading import list_datasets


def known_sources() -> list[dict[str, str]]:
    """Each name's kind (dataset, format, plugin or config) and a line about it."""
    names = list_datasets()
    classes, plugins = registry.registered(), registry.names()
    found = []
    for name in names:
        if name in classes:
            is_format = ".formats." in classes[name].__module__
            kind = "format" if is_format else "dataset"
            about = " ".join(inspect.cleandoc(classes[name].__doc__ or "").split("\n\n")[0].split())
        elif name in plugins:
            kind, about = "plugin", ""
        else:
            kind, about = "config", config.find_config(name) or ""
        found.append({"name": name, "kind": kind, "about": about})
    return sorted(found, key=lambda each: each["kind"])
