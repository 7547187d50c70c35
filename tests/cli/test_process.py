"""What only a process of its own can show: its imports and its standard error."""

import os
import subprocess
import sys

from tests.tiny_sources import reviews

IMPORTS = """
import sys
from kerasrec.cli import run
for line in sys.argv[1:]:
    try:
        run(line.split())
    except SystemExit as stop:
        assert not stop.code, line
print(sorted({"numpy", "tensorflow", "keras"} & set(sys.modules)))
"""


def python(folder, *arguments):
    plain = {key: value for key, value in os.environ.items() if not key.startswith("TF_")}
    return subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=plain, capture_output=True, text=True
    )


def test_help_imports_neither_numpy_nor_tensorflow(tmp_path):
    assert python(tmp_path, "-c", IMPORTS, "--help", "show --help").stdout.endswith("\n[]\n")


def test_storing_and_checking_need_no_tensorflow(tmp_path):
    reviews(tmp_path / "r.csv")
    lines = [f"{name} r.csv" for name in ("prepare", "info", "check", "init")]
    result = python(tmp_path, "-c", IMPORTS, *lines, "list", "cache")
    assert result.stdout.endswith("\n['numpy']\n"), result.stderr


def test_tensorflow_makes_no_noise(tmp_path):
    reviews(tmp_path / "r.csv")
    result = python(tmp_path, "-m", "kerasrec", "show", "r.csv", "-o", "r.csv/texts.txt")
    assert result.returncode == 2
    assert [line.split()[0] for line in result.stderr.splitlines()] == [
        "Checking",
        "Storing",
        "Error:",
    ]
