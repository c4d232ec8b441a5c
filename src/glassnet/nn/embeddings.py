"""Input embeddings: an optional trainable stage between a table's columns and the first layer.

An embedding reads one column x and has three parameters. Each formula returns the embedding's
value, then its derivatives with respect to amplitude, frequency and phase.
"""

from math import pi
from typing import NamedTuple, Protocol

from glassnet.nn.tracing import Math, Value

type EmbeddingResult = tuple[Value, Value, Value, Value]


class RoundingMath(Math, Protocol):
    """`Math` with rounding. An embedding must reduce the angle of `sin` and `cos` to [-π, π]."""

    def rint(self, x: Value, /) -> Value: ...


class EmbeddingParameters(NamedTuple):
    """The trainable parameters of one embedding, in their order in the flat weight vector."""

    amplitude: Value
    frequency: Value
    phase: Value


PARAMETERS_PER_EMBEDDING = len(EmbeddingParameters._fields)


def scaled(
    x: Value, category_index: Value, parameters: EmbeddingParameters, math: Math
) -> EmbeddingResult:
    """amplitude · x"""
    return parameters.amplitude * x, x, 0.0, 0.0


def one_hot(
    x: Value, category_index: Value, parameters: EmbeddingParameters, math: Math
) -> EmbeddingResult:
    """amplitude · [x = category_index]

    x holds category indices, so the data needs one column instead of one per category.
    """
    indicator = math.where(abs(x - category_index) < 0.5, 1.0, 0.0)
    return parameters.amplitude * indicator, indicator, 0.0, 0.0


def wave(
    x: Value, category_index: Value, parameters: EmbeddingParameters, math: RoundingMath
) -> EmbeddingResult:
    """amplitude · cos(2π · (frequency · x + phase))

    A periodic embedding. From x alone, a network learns high-frequency functions slowly.
    """
    cycles = parameters.frequency * x + parameters.phase
    angle = 2 * pi * (cycles - math.rint(cycles))  # reduced to [-π, π]
    cosine = math.cos(angle)
    phase_derivative = -2 * pi * parameters.amplitude * math.sin(angle)
    return parameters.amplitude * cosine, cosine, phase_derivative * x, phase_derivative


def step(
    x: Value, category_index: Value, parameters: EmbeddingParameters, math: Math
) -> EmbeddingResult:
    """amplitude · tanh(exp(frequency) · (x - phase))

    A soft threshold at `phase`, like a decision tree's split. `frequency` is its log steepness.
    """
    steepness = math.exp(parameters.frequency)
    z = steepness * (x - parameters.phase)
    tanh_z = math.tanh(z)
    z_derivative = parameters.amplitude * (1 - tanh_z * tanh_z)
    return parameters.amplitude * tanh_z, tanh_z, z_derivative * z, -z_derivative * steepness


# Model files store these keys.
EMBEDDINGS = {"scaled": scaled, "one_hot": one_hot, "wave": wave, "step": step}


def differentiate_input(
    kind: str, x: Value, parameters: EmbeddingParameters, math: RoundingMath
) -> Value:
    """Return an embedding's derivative with respect to x, which training never needs."""
    if kind in ("scaled", "one_hot"):
        return parameters.amplitude if kind == "scaled" else 0.0
    *_, phase_derivative = EMBEDDINGS[kind](x, 0, parameters, math)
    # A wave is a function of frequency · x + phase, and a step of x - phase.
    return phase_derivative * (parameters.frequency if kind == "wave" else -1)


class Embedding(NamedTuple):
    """One input of the first layer, computed from one column of the data."""

    kind: str  # a key of EMBEDDINGS
    column_index: int
    category_index: int = 0  # only "one_hot" reads it
