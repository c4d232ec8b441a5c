"""A Sphinx extension that selects the members for autodoc, and converts their docstrings."""

import inspect
import re
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

from annotationlib import Format
from public_api import Entry, get_public_members, parse_docstring
from sphinx.addnodes import pending_xref
from sphinx.application import Sphinx


def is_member_skipped(app: Sphinx, kind: str, name: str, *_: Any) -> bool | None:
    """Return whether to omit the member `name` of the class that autodoc is documenting."""
    document = app.env.current_document
    cls = resolve_name(f"{document.autodoc_module}:{document.autodoc_class}")
    return name not in get_public_members(cls)


def convert_docstring(
    app: Sphinx, kind: str, name: str, value: Any, options: Any, lines: list[str]
) -> None:
    """Replace the docstring `lines` by reStructuredText, with the entries as definition lists."""
    parameters: Mapping[str, inspect.Parameter] = {}
    if kind in ("class", "function", "method"):
        parameters = inspect.signature(value, annotation_format=Format.STRING).parameters
    paragraphs = parse_docstring("\n".join(lines).replace("|", r"\|"))
    lines.clear()
    for paragraph in paragraphs:
        if isinstance(paragraph, list):
            for entry in paragraph:
                lines += [_format_term(entry, parameters), f"    {entry.text}", ""]
        elif paragraph.endswith(":") and "\n" not in paragraph:
            lines += [f".. rubric:: {paragraph.removesuffix(':')}", ""]
        else:
            lines += [*paragraph.splitlines(), ""]


def _format_term(entry: Entry, parameters: Mapping[str, inspect.Parameter]) -> str:
    """Return the entry's names, followed by their types and defaults as a classifier."""
    term = ", ".join(f"``{name}``" for name in entry.names)
    if entry.is_attribute:
        return term
    descriptions = [
        _format_parameter(parameters[name]) for name in entry.names if name in parameters
    ]
    classifier = (
        "; ".join(descriptions) if len(set(descriptions)) > 1 else "".join(descriptions[:1])
    )
    escaped = re.sub(r"([|*_\\])", r"\\\1", classifier)
    return f"{term} : {escaped}" if escaped else term


def _format_parameter(parameter: inspect.Parameter) -> str:
    parts = []
    if parameter.annotation not in (parameter.empty, "Any"):
        parts.append(str(parameter.annotation))
    if parameter.default is not parameter.empty:
        default = parameter.default
        parts.append(f"default {default.__name__ if inspect.isclass(default) else repr(default)}")
    return ", ".join(parts)


def widen_class_references(app: Sphinx, document: Any) -> None:
    """Let a docstring's `History` link to that class in any module."""
    for reference in document.findall(pending_xref):
        if reference["refdomain"] == "py" and re.match("[A-Z][a-z]", reference["reftarget"]):
            reference["refspecific"] = True


def setup(app: Sphinx) -> None:
    """Register the event handlers."""
    app.connect("autodoc-skip-member", is_member_skipped)
    app.connect("autodoc-process-docstring", convert_docstring)
    app.connect("doctree-read", widen_class_references)
