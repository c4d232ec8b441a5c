"""The documentation's code blocks, links and API reference."""

import re
import shlex
import shutil

import polars as pl
import pytest
import typer
from cases import ROOT
from tasks import make_rings, write_partitions

import glassnet
from glassnet.cli.commands import app

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These commands are interactive, run for a fixed time or need a cluster. Other tests run them.
PARSE_ONLY_PATTERN = re.compile("^lab|^tune|--scheduler")
RELATIVE_LINK_PATTERN = re.compile(r"\]\((?!http)([^)#]*)#?([^)]*)\)")  # groups: path, anchor


def extract_code_blocks(page, language):
    pattern = rf"^```{language}\n(.*?)^```"
    return re.findall(pattern, page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def extract_commands(page):
    """Return the text after `glassnet` of each command in the shell blocks of `page`."""
    return re.findall(r"^glassnet (.*)", "".join(extract_code_blocks(page, "sh")), re.MULTILINE)


def mask_numbers(line):
    """Return `line` without its decimal fractions, which depend on the processor."""
    return re.sub(r" *\d\.[\de-]+", " #", line)


def parametrize_pages(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Run each test in a temporary directory that contains a copy of `examples/`."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.filterwarnings("ignore:.*missing cells, counted as the median")
@parametrize_pages([page for page in PAGES if extract_code_blocks(page, "python")])
def test_python_blocks_run_as_one_program(page):
    source = "\n".join(extract_code_blocks(page, "python"))
    exec(compile(source, page.name, "exec"), {"__name__": "__main__"})


@parametrize_pages([page for page in PAGES if extract_commands(page)])
def test_commands_succeed_in_order_and_print_the_quoted_output(page, run_cli):
    sales = make_rings(200).with_columns(id=pl.int_range(200), churned=pl.col("kind") == "inner")
    sales.write_excel("sales.xlsx")
    write_partitions(sales, "sales", 2, "parquet")
    for file_name in ("new.csv", "later.csv"):
        sales.write_csv(file_name)
    output = ""
    for command in extract_commands(page):
        name, *arguments = shlex.split(command, comments=True)
        if PARSE_ONLY_PATTERN.search(command):
            typer.main.get_command(app).commands[name].make_context(name, arguments)
        else:
            result = run_cli(name, *arguments)
            assert not result.error, command
            output += result.stdout + result.stderr
    printed_lines = {mask_numbers(line) for line in output.splitlines()}
    for line in "".join(extract_code_blocks(page, "text")).splitlines():
        assert line.strip() == "..." or mask_numbers(line) in printed_lines


@parametrize_pages([*PAGES, *sorted(ROOT.glob("examples/*.ipynb"))])
def test_relative_links_resolve(page):
    for path, anchor in RELATIVE_LINK_PATTERN.findall(page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(",? ", "-", heading.lower()) for heading in headings]


def test_reference_lists_every_public_name_and_command():
    reference = (ROOT / "docs/reference.md").read_text("utf-8")
    names = [*glassnet.__all__, *typer.main.get_command(app).commands]
    missing_names = [name for name in names if not re.search(f"`{name}[` ]", reference)]
    assert missing_names == []
