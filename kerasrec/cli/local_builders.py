"""Finds a builder in the user's own Python file. Only the command line does this."""

import contextlib
import inspect
import sys
import traceback
import types
from pathlib import Path

from kerasrec.builders import Builder
from kerasrec.core import files, slashed
from kerasrec.core.errors import OptionError, listed, suggestion
from kerasrec.preparing.fingerprint import is_users_module


def builder_in(file: str, name: str) -> type[Builder]:
    """The builder with this class name or registered name, or with no name, the file's only one."""
    module = _run(file)
    found = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, type)
        and issubclass(value, Builder)
        and not value.__module__.startswith("kerasrec.")
    }
    known = {**{each.name: each for each in found.values() if vars(each).get("name")}, **found}
    if name in known:
        return known[name]
    # A base class that the others share yields nothing itself.
    usable = [
        each
        for each in dict.fromkeys(found.values())
        if not inspect.isabstract(each)
        and (each.generate is not Builder.generate or each._kerasrec_source)
    ]
    choices = [each for each in usable if each.__module__ == module.__name__] or usable
    if len(choices) == 1 and not name:
        return choices[0]
    if not choices:
        raise OptionError(
            f"{file} defines no builder. Subclass one of kerasrec's builders at the top level of "
            'the file, outside `if __name__ == "__main__"`, and give it `generate(self, split)`.'
        )
    names = [key for key, each in found.items() if each in choices]
    fault = (
        f"has no builder {name!r}.{suggestion(name, known)}" if name else "has several builders."
    )
    raise OptionError(
        f"{file} {fault} It defines {listed(names)}. Name one, as in {file}:{names[0]}."
    )


def _run(file: str) -> types.ModuleType:
    """Runs the file as `import` would, with its neighbours in reach as they are for a script."""
    path = Path(slashed.abspath(slashed.expanduser(file)))
    if not path.is_file():
        hint = suggestion(path.name, files.children(str(path.parent)))
        raise OptionError(f"{path} does not exist.{hint}")
    root = next((each for each in path.parents if not (each / "__init__.py").exists()), path.parent)
    package = ".".join(path.parent.relative_to(root).parts)
    name = f"{package}.{path.stem}".lstrip(".")
    # A file called `random.py` must not take the place of a module that is in use.
    if name in sys.modules and not is_users_module(name):
        name += "_"
    sys.path.insert(0, str(path.parent))
    sys.path += [str(root), slashed.getcwd()]
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__, module.__package__ = str(path), package
    try:
        code = compile(path.read_bytes(), path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        lines = "".join(traceback.format_exception_only(error)).rstrip()
        raise OptionError(f"{file} is not valid Python.\n{lines}") from None
    # What the file prints must not spoil `--json`.
    with contextlib.redirect_stdout(sys.stderr):
        exec(code, vars(module))
    return module
