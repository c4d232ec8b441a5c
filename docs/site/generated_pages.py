"""A Sphinx extension that adds the navigation, the command-line reference and `index.html`."""

import shutil
import subprocess
import sys
from pathlib import Path

from sphinx.application import Sphinx


def extend_source(app: Sphinx, document_name: str, source: list[str]) -> None:
    """Append the parts of a page that would be unreadable or out of date on a git host."""
    if document_name == app.config.root_doc:
        source[0] += "\n" + Path(app.confdir, "navigation.md").read_text("utf-8")
    elif document_name == "docs/api/commands":
        source[0] += "\n" + _generate_command_reference()


def _generate_command_reference() -> str:
    """Return Typer's Markdown, from the first command on."""
    command = [sys.executable, "-X", "utf8", "-m", "typer", "glassnet.cli.commands"]
    command += ["utils", "docs", "--name", "glassnet"]
    markdown = subprocess.check_output(command, encoding="utf-8")
    return markdown[markdown.index("\n## ") :]


def copy_home_page(app: Sphinx, error: Exception | None) -> None:
    """Copy the README's page to the file name that web servers look for."""
    if error is None:
        shutil.copy(app.outdir / f"{app.config.root_doc}.html", app.outdir / "index.html")


def setup(app: Sphinx) -> None:
    """Register the event handlers."""
    app.connect("source-read", extend_source)
    app.connect("build-finished", copy_home_page)
