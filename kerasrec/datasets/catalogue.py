"""The sources that ship with kerasrec."""

import functools
import importlib
import pkgutil

from kerasrec.preparing.source import Source


@functools.cache
def built_in_sources() -> dict[str, type[Source]]:
    """By name. A module or a package of `formats/` or `synthetic/` offers those that it names."""
    found = {}
    for folder in ("formats", "synthetic"):
        package = importlib.import_module(f"kerasrec.datasets.{folder}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            for each in vars(importlib.import_module(module.name)).values():
                if isinstance(each, type) and issubclass(each, Source) and "name" in vars(each):
                    found[each.name] = each
    return dict(sorted(found.items()))
