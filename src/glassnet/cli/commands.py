"""The list of commands. Each imports what it needs when it runs, so `--help` stays fast."""

import typer

from glassnet.cli.pages import lab, lesson, report
from glassnet.cli.predict import evaluate, export, predict
from glassnet.cli.train import train, tune

app = typer.Typer(
    help="Train a multilayer perceptron on a table, predict with it, and see inside it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (train, tune, predict, evaluate, report, export, lesson, lab):
    app.command()(command)
