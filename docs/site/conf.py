"""Sphinx's configuration. The source directory is the repository's root; see `make docs`."""

import sys
from importlib import metadata
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))

project = "glassnet"
release = metadata.version("glassnet")
extensions = ["myst_nb", "sphinx.ext.autodoc", "api_reference", "generated_pages"]

root_doc = "README"
include_patterns = ["*.md", "docs/*.md", "docs/api/*", "examples/*.ipynb", "examples/data/*.md"]
exclude_patterns = [".*", "build", "out"]

myst_heading_anchors = 3  # the anchors that git hosts generate
nb_execution_mode = "off"  # the notebooks are stored with their outputs
smartquotes = False  # they would turn --option into a dash

default_role = "py:obj"  # `Network` in a docstring becomes a link
add_module_names = False
autodoc_default_options = {"members": True, "inherited-members": True, "special-members": True}
autodoc_member_order = "groupwise"
autodoc_typehints = "none"  # `api_reference` shows each type beside its parameter
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = "glassnet"
html_static_path = ["static"]
html_css_files = ["manual.css"]
html_copy_source = False
html_show_copyright = False
html_show_search_summary = False  # browsers do not let a local file fetch the summaries
