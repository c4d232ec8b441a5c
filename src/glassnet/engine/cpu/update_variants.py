"""The versions of the weight update that the training kernel contains.

Every rule has one with all optional terms. Adam, which is limited by arithmetic and not by memory,
also has versions for the common cases in which some terms have no effect.
"""

from collections.abc import Callable, Set
from functools import partial
from typing import Any

import numpy as np

from glassnet.engine.interface import TrainingConfig
from glassnet.nn.optimizers import UPDATE_RULES, CostCoefficients, WeightState, update_weight
from glassnet.utils.typing import Array

_COEFFICIENT_TERMS = {"l1", "l2", "weight_decay"}
_ALL_TERMS = {*_COEFFICIENT_TERMS, "layer_rate"}

# A rule's name and the terms that the version computes. The first that suffices is used.
_VARIANTS: list[tuple[str, Set[str]]] = [
    ("adam", set()),
    ("adam", {"l2"}),
    ("adam", {"weight_decay", "layer_rate"}),
    *((name, _ALL_TERMS) for name in UPDATE_RULES),
]


def _update_with_terms(
    rule_name: str,
    terms: Set[str],
    g: Any,
    weight: WeightState,
    step: Any,
    coefficients: CostCoefficients,
    math: Any,
) -> Any:
    coefficients = coefficients._replace(**dict.fromkeys(_COEFFICIENT_TERMS - terms))
    if "layer_rate" not in terms:
        weight = weight._replace(layer_rate=None)
    return update_weight(UPDATE_RULES[rule_name], g, weight, step, coefficients, math)


UPDATE_VARIANTS: list[Callable[..., Any]] = [
    partial(_update_with_terms, *variant) for variant in _VARIANTS
]


def select_update_variants(config: TrainingConfig) -> Array:
    """Return, for each `optimizer_id`, the index into `UPDATE_VARIANTS` that `config` needs."""
    needed_terms = {name for name in _COEFFICIENT_TERMS if config.settings[name].any()}
    if config.layer_rates:
        needed_terms.add("layer_rate")
    sufficient_rules = [name if needed_terms <= terms else None for name, terms in _VARIANTS]
    return np.array([sufficient_rules.index(name) for name in UPDATE_RULES], np.int64)
