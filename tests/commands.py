"""A fixture that runs the command line in the test's process."""

import io
import shutil
import sys
from typing import NamedTuple

import polars as pl
import pytest
from cases import ROOT

from glassnet.cli import main


class CommandResult(NamedTuple):
    error: str | int | None  # the argument of SystemExit: a message, or an exit status
    stdout: str
    stderr: str

    @property
    def table(self):
        """The standard output of a successful command, parsed as CSV."""
        assert not self.error, self.error
        return pl.read_csv(io.StringIO(self.stdout))


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """Return a function that runs a command in a temporary directory containing penguins.csv."""
    shutil.copy(ROOT / "examples/data/penguins.csv", tmp_path)
    monkeypatch.chdir(tmp_path)

    def run_command(command, *extra_arguments):
        monkeypatch.setattr(sys, "argv", ["glassnet", *command.split(), *extra_arguments])
        with pytest.raises(SystemExit) as exit_info:
            main()
        captured = capsys.readouterr()
        return CommandResult(error=exit_info.value.code, stdout=captured.out, stderr=captured.err)

    return run_command
