"""Which members the API reference lists, and the structure of their docstrings.

A docstring is a summary followed by paragraphs. A paragraph may be a list of entries, `name: text`
or `name, name: text`, whose continuation lines are indented. Entries describe parameters, unless
they follow a heading that ends in "attributes:". `conf.py` and `tests/test_api_reference.py` use
this module, which does not need Sphinx.
"""

import inspect
import re
from typing import Any, NamedTuple

_ENTRY_PATTERN = re.compile(r"(\w+(?:, \w+)*): (.*)")
_PUBLIC_SPECIAL_METHODS = ("__call__", "__getitem__")

# Members without a leading underscore that only other modules of glassnet use, by defining class.
_INTERNAL_MEMBERS = {
    "Adam": "get_member_settings",
    "AutoRequestMixin": "get_metadata_routing",
    "DivergenceError": "from_epoch",
    "ExplainableTableModel": "background create_explainer",
    "FittedEstimatorProtocol": "fit get_metadata_routing model_",
    "History": "add_losses add_snapshots copy_without_snapshots count_epoch get_curves "
    "has_capacity_for mark_best mark_diverged pop_losses record_stability_limit",
    "Layer": "attach_to options",
    "LBFGS": "get_member_settings",
    "LevenbergMarquardt": "get_member_settings",
    "Provenance": "format_caveat format_seen",
    "SGD": "get_member_settings",
    "TableModel": "blend_ensembles blend_network_outputs complete_options compute_intervals "
    "compute_outputs log_shifts read_slices",
    "Trainable": "member_weights",
    "View": "from_chart to_html write_html",  # the last two are Plotly's, with another default
}


class Entry(NamedTuple):
    """The description of one or more parameters or attributes."""

    names: list[str]
    text: str
    is_attribute: bool


def parse_docstring(docstring: str) -> list[str | list[Entry]]:
    """Return the paragraphs of a dedented `docstring`, each as its text or as its entries."""
    paragraphs: list[str | list[Entry]] = []
    is_attribute = False
    for paragraph in docstring.strip().split("\n\n"):
        lines = re.sub(r"\n +", " ", paragraph).splitlines()
        matches = [match for line in lines if (match := _ENTRY_PATTERN.fullmatch(line))]
        if paragraphs and len(matches) == len(lines):
            paragraphs.append([Entry(m[1].split(", "), m[2], is_attribute) for m in matches])
        else:
            is_attribute = paragraph.lower().endswith("attributes:")
            paragraphs.append(paragraph)
    return paragraphs


def get_public_members(cls: type) -> dict[str, Any]:
    """Return the public methods and properties that glassnet defines for `cls`, by name."""
    members = {}
    for name in dir(cls):
        owner = next((base for base in cls.__mro__ if name in vars(base)), object)
        if name.startswith("_") and name not in _PUBLIC_SPECIAL_METHODS:
            continue
        if name in _INTERNAL_MEMBERS.get(owner.__name__, "").split():
            continue
        member = getattr(cls, name)
        function = member.fget if isinstance(member, property) else member
        is_function = inspect.isfunction(function) or inspect.ismethod(function)
        if is_function and function.__module__.startswith("glassnet."):
            members[name] = member
    return members
