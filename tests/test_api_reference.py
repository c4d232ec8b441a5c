"""The docstrings that the API reference is generated from, against the code."""

import inspect
import re
import runpy
import typing
from pkgutil import resolve_name

import numpy as np
import pandas as pd
import pytest
import typer
from cases import ROOT

import glassnet
from glassnet.cli.commands import app

_PUBLIC_API = runpy.run_path(str(ROOT / "docs/site/public_api.py"))
get_public_members = _PUBLIC_API["get_public_members"]
parse_docstring = _PUBLIC_API["parse_docstring"]

# Groups: the directive, the name, and "()" for a class that users do not construct.
_DIRECTIVE_PATTERN = re.compile(r"^\.\. (auto\w+):: ([\w.]+)(\(\))?$", re.MULTILINE)


def find_listed_objects():
    """Return (object, whether users call it) for each directive of the pages in `docs/api`."""
    objects = []
    for page in sorted(ROOT.glob("docs/api/*.rst")):
        module_name = "glassnet"
        for directive, name, parentheses in _DIRECTIVE_PATTERN.findall(page.read_text("utf-8")):
            if directive == "automodule":
                module_name = name
            value = resolve_name(name if "." in name else f"{module_name}:{name}")
            objects.append((value, directive in ("autoclass", "autofunction") and not parentheses))
    return objects


def get_entry_names(value, is_attribute=False):
    paragraphs = parse_docstring(inspect.getdoc(value))
    entries = [entry for item in paragraphs if isinstance(item, list) for entry in item]
    return [name for item in entries if item.is_attribute == is_attribute for name in item.names]


def find_docstring_errors(function, class_docstring=""):
    """Return the mismatches between the signature and the docstring of a function or a class.

    A parameter needs an entry, or its name in backticks outside the entries. `**options` may be
    described once in `class_docstring`.
    """
    if not function.__doc__:
        return ["no docstring"]
    parameters = dict(inspect.signature(function).parameters)
    parameters.pop("self", None)
    names = get_entry_names(function)
    prose = "".join(p for p in parse_docstring(inspect.getdoc(function)) if isinstance(p, str))
    errors = [f"{name} does not exist" for name in names if name not in parameters]
    errors += [f"{name} is repeated" for name in set(names) if names.count(name) > 1]
    for name, parameter in parameters.items():
        text = prose + class_docstring if parameter.kind == parameter.VAR_KEYWORD else prose
        # A class has no exemption, and a mention such as `predict(X)` describes `X` too.
        is_mentioned = re.search(rf"`(\w+\()?{name}\)?`", text) and not inspect.isclass(function)
        if name not in names and not is_mentioned:
            errors.append(f"{name} is undocumented")
    return errors


LISTED_OBJECTS = find_listed_objects()


def test_reference_lists_every_public_name():
    schedules = glassnet.schedules
    expected = [getattr(glassnet, name) for name in glassnet.__all__]
    classes = inspect.getmembers(schedules, inspect.isclass)
    expected += [cls for _, cls in classes if cls.__module__ == schedules.__name__]
    assert set(expected) - {value for value, _ in LISTED_OBJECTS} == set()


def find_record_types(annotation):
    """Return the named tuples in `annotation`, with those in their fields."""
    if not hasattr(annotation, "_fields"):
        return set().union(*map(find_record_types, typing.get_args(annotation)))
    fields = typing.get_type_hints(annotation).values()
    return {annotation}.union(*map(find_record_types, fields))


def test_reference_lists_the_records_of_every_view():
    X = np.random.default_rng(0).normal(size=(200, 2))
    options = {"hidden": [2], "epochs": 2}
    inspections = [
        glassnet.inspect(glassnet.TableClassifier(**options).fit(X, X[:, 0] > 0), X, X[:, 0] > 0),
        glassnet.inspect(glassnet.TableRegressor(**options).fit(X, X[:, 0]), X, X[:, 0]),
    ]
    other_members = {"diagnosis", "provenance", "report", "rows", "scores"}
    types = set()
    for name in set(get_public_members(type(inspections[0]))) - other_members:
        numbers = getattr(inspections[name == "intervals"], name)().numbers
        for record in numbers.values() if isinstance(numbers, dict) else [numbers]:
            assert hasattr(record, "_fields")
            types |= find_record_types(type(record))
    assert types - {value for value, _ in LISTED_OBJECTS} == set()


@pytest.mark.parametrize(
    ("value", "is_called"), LISTED_OBJECTS, ids=[value.__name__ for value, _ in LISTED_OBJECTS]
)
def test_docstrings_describe_exactly_the_parameters(value, is_called):
    assert value.__doc__
    errors = {}
    if is_called or get_entry_names(value):
        errors[value.__name__] = find_docstring_errors(value)
    for name, member in (get_public_members(value) if inspect.isclass(value) else {}).items():
        function = member.fget if isinstance(member, property) else member
        errors[name] = find_docstring_errors(function, value.__doc__)
    assert {name: messages for name, messages in errors.items() if messages} == {}


def test_missing_and_stale_entries_are_detected():
    def train(x, epochs, batch_size):
        """Train on `x`.

        epochs: the number of passes, each in batches of `batch_size`.
        rate: the learning rate.
        """

    assert find_docstring_errors(train) == ["rate does not exist", "batch_size is undocumented"]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("name", "arguments", "absent_attributes"),
    [
        ("MLPClassifier", {"max_iter": 1}, {"gains_", "shifts_"}),
        ("MLPRegressor", {"hidden_layer_sizes": 2, "solver": "lm"}, {"gains_", "shifts_"}),
        ("TableClassifier", {"epochs": 1}, {"scores_"}),
        ("TableRegressor", {"epochs": 1}, {"scores_"}),
    ],
)
def test_docstrings_describe_exactly_the_fitted_attributes(name, arguments, absent_attributes):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a", "b"])
    estimator = getattr(glassnet, name)(**arguments).fit(X, np.arange(40) % 2)
    actual = {key for key in vars(estimator) if re.fullmatch(r"[a-z]\w*_", key)}
    assert set(get_entry_names(type(estimator), is_attribute=True)) == actual | absent_attributes


def test_every_command_line_parameter_has_help():
    commands = typer.main.get_command(app).commands.values()
    parameters = [(command.name, item) for command in commands for item in command.params]
    assert [(name, item.name) for name, item in parameters if not item.help] == []
