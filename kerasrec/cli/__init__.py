"""The `kerasrec` command. Its modules import the library only once a command runs."""

import sys

from kerasrec.cli import converting, evaluating, predicting  # noqa: F401  # They add commands.
from kerasrec.cli.commands import app
from kerasrec.cli.messages import hide_native_logs, plain_messages


def main() -> None:
    hide_native_logs()
    run(sys.argv[1:])


def run(arguments: list[str]) -> None:
    """Runs one command, and exits with its status."""
    with plain_messages():
        app(arguments, prog_name="kerasrec")
