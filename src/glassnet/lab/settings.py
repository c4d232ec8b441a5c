"""The settings that the page's controls edit, with their validation.

The page mirrors them in its URL, so the field names and their values are a public interface.
"""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from glassnet.errors import InputError
from glassnet.lab.experiments import EXPERIMENTS
from glassnet.nn.activations import ACTIVATIONS
from glassnet.nn.optimizers import SGD, Adam, Optimizer
from glassnet.utils.formatting import truncate_text

MAX_HIDDEN_LAYERS = 8
MAX_LAYER_SIZE = 256
MAX_CLASSES = 8
MAX_XOR_CLASSES = 4  # one per quadrant

_DATASET_NAMES = (
    "circle",
    "xor",
    "blobs",
    "spiral",
    "slope",
    "bumps",
    "lecture",
    "curve",
    "drawn",
    "table",
)
_FEATURE_NAMES = ("x1", "x2", "x1x1", "x2x2", "x1x2", "sin1", "sin2")
_OPTIMIZER_FACTORIES: dict[str, Callable[[float], Optimizer]] = {
    "sgd": SGD,
    "momentum": lambda learning_rate: SGD(learning_rate, momentum=0.9),
    "nesterov": lambda learning_rate: SGD(learning_rate, momentum=0.9, nesterov=True),
    "adam": Adam,
}

READING_FIELDS = (
    "encoding", "sheet", "separator", "header", "decimal", "dates", "missing", "case", "ignore",
)  # fmt: skip
# These fields describe one file, so they do not carry over to the next.
TABLE_FIELDS = ("target", "task", *READING_FIELDS)

# Selecting a dataset applies its overrides of the defaults in `Settings`.
_DATASET_OVERRIDES: dict[str, dict[str, Any]] = {
    "lecture": {
        "hidden": (2,),
        "activation": "sigmoid",
        "optimizer": "sgd",
        # The lecture's learning rate of 0.5 on a cost summed over six points is 3 on their mean.
        "rate": 3,
        "batch": 0,
        "split": 1,
        "features": ("x1",),
        "layer_norm": False,
        "residual": False,
    },
    "curve": {"hidden": (8, 8, 8), "features": ("x1",)},
    "spiral": {"hidden": (8, 8, 4)},
    "bumps": {"hidden": (8, 8)},
    "drawn": {"split": 1},
    "table": {
        "batch": 32,
        "hidden": (8, 2),
        "features": ("x1", "x2"),
        "optimizer": "adam",
        "rate": 0.003,
    },
}


@dataclass(frozen=True)
class Settings:
    """The page's controls. The field names are the keys of its URL."""

    # The dataset:
    data: str = "circle"
    classes: int = 2
    noise: float = 0.1
    split: float = 0.7  # fraction of the rows in the training set
    features: tuple[str, ...] = ("x1", "x2")
    seed: int = 0
    # Only for an uploaded table; "" means that the value is inferred:
    target: str = ""
    task: str = ""
    encoding: str = ""
    sheet: str = ""
    separator: str = ""
    header: str = ""
    decimal: str = ""
    dates: str = ""
    missing: str = ""  # comma-separated markers
    case: str = ""  # "match" keeps categories apart that differ only in letter case
    ignore: str = ""  # column names, as a line of CSV
    # The network and its training:
    hidden: tuple[int, ...] = (4, 2)  # hidden layer sizes
    activation: str = "tanh"
    layer_norm: bool = False
    residual: bool = False
    l1: float = 0.0
    l2: float = 0.0
    optimizer: str = "adam"
    rate: float = 0.003  # learning rate
    batch: int = 10  # batch size; 0 means full batch
    # The guided experiment that the page shows, if any:
    experiment: str = ""

    def with_changes(self, changes: Mapping[str, Any]) -> "Settings":
        """Validate `changes` and return a copy with them applied.

        A change of `data` also reverts the old dataset's overrides, applies the new one's, and
        ends the experiment. Values in `changes` take precedence over both.
        """
        for name, value in changes.items():
            _check_setting(name, value)
        updates = {}
        dataset_name = changes.get("data", self.data)
        if dataset_name != self.data:
            defaults = asdict(Settings())
            updates = {name: defaults[name] for name in _DATASET_OVERRIDES.get(self.data, {})}
            updates |= _DATASET_OVERRIDES.get(dataset_name, {})
            updates["experiment"] = ""
        for name, value in changes.items():
            updates[name] = tuple(value) if isinstance(value, list) else value
        settings = replace(self, **updates)
        return replace(settings, classes=min(settings.classes, settings.max_classes))

    @property
    def max_classes(self) -> int:
        """The largest `classes` that the dataset supports."""
        return MAX_XOR_CLASSES if self.data == "xor" else MAX_CLASSES

    def get_defaults(self) -> "Settings":
        """Return the default settings, except for those that describe the open table."""
        return Settings(**self.get_values(*TABLE_FIELDS))

    def get_values(self, *field_names: str) -> dict[str, Any]:
        """Return the values of `field_names`, by name."""
        return {name: getattr(self, name) for name in field_names}

    def differs_from(self, other: "Settings", *field_names: str) -> bool:
        """Return whether `other` has a different value in any of `field_names`."""
        return self.get_values(*field_names) != other.get_values(*field_names)

    def create_train_options(self) -> dict[str, Any]:
        """Return the keyword arguments for `Network.train`."""
        return {
            "batch_size": self.batch or None,
            "optimizer": _OPTIMIZER_FACTORIES[self.optimizer](self.rate),
        }


class _Constraint(NamedTuple):
    is_valid: Callable[[Any], bool]
    description: str  # completes the sentence "<name> must be ..."


def _require_choice(*choices: str) -> _Constraint:
    return _Constraint(lambda value: value in choices, f"one of {', '.join(filter(None, choices))}")


def _require_integer(minimum: int, maximum: int) -> _Constraint:
    return _Constraint(
        lambda value: type(value) is int and minimum <= value <= maximum,
        f"an integer from {minimum:,} to {maximum:,}",
    )


def _require_number(minimum: float, maximum: float) -> _Constraint:
    return _Constraint(
        lambda value: type(value) in (int, float) and minimum <= value <= maximum,
        f"a number from {minimum:,} to {maximum:,}",
    )


def _require_list(entry: _Constraint, max_length: int) -> _Constraint:
    def is_valid(values: Any) -> bool:
        return (
            isinstance(values, list | tuple)
            and len(values) <= max_length
            and all(map(entry.is_valid, values))
        )

    description = f"a list of at most {max_length} entries, each {entry.description}"
    return _Constraint(is_valid, description)


_CONSTRAINTS = {
    "data": _require_choice(*_DATASET_NAMES),
    "classes": _require_integer(2, MAX_CLASSES),
    "noise": _require_number(0, 0.5),
    "split": _require_number(0.1, 1),
    "features": _require_list(_require_choice(*_FEATURE_NAMES), len(_FEATURE_NAMES)),
    "seed": _require_integer(0, 2**31),
    **dict.fromkeys(
        ("target", "encoding", "sheet", "separator", "missing", "ignore"),
        _Constraint(lambda value: isinstance(value, str), "a string"),
    ),
    "header": _require_choice("", "yes", "no"),
    "case": _require_choice("", "match"),
    "task": _require_choice("", "classification", "regression"),
    "decimal": _require_choice("", ".", ","),
    "dates": _require_choice("", "day", "month"),
    "hidden": _require_list(_require_integer(1, MAX_LAYER_SIZE), MAX_HIDDEN_LAYERS),
    "activation": _require_choice(*ACTIVATIONS),
    **dict.fromkeys(
        ("layer_norm", "residual"),
        _Constraint(lambda value: isinstance(value, bool), "true or false"),
    ),
    "l1": _require_number(0, 10),
    "l2": _require_number(0, 10),
    "optimizer": _require_choice(*_OPTIMIZER_FACTORIES),
    "rate": _require_number(0, 100),
    "batch": _require_integer(0, 10**6),
    "experiment": _require_choice("", *EXPERIMENTS),
}


def _check_setting(name: str, value: Any) -> None:
    if name not in _CONSTRAINTS:
        raise InputError(f"unknown setting {name!r}")
    constraint = _CONSTRAINTS[name]
    if not constraint.is_valid(value):
        raise InputError(
            f"{name} must be {constraint.description}; got {truncate_text(repr(value))}"
        )
