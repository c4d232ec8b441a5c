"""Standard test functions of computer experiments, with their usual input ranges."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import cos, exp, log, pi, sin, sqrt


class EmulationFunction(NamedTuple):
    """`compute` takes one array per input; `bounds` has each input's (low, high)."""

    compute: Callable[..., np.ndarray]
    bounds: list[tuple[float, float]]

    def sample_rows(self, row_count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Return uniformly drawn inputs (rows, inputs) and their values (rows,)."""
        low, high = np.transpose(self.bounds)
        x = low + (high - low) * np.random.default_rng(seed).random((row_count, len(low)))
        return x, self.compute(*x.T)


def compute_branin(a, b):
    valley = b - 5.1 / (4 * pi**2) * a**2 + 5 / pi * a - 6
    return valley**2 + 10 * (1 - 1 / (8 * pi)) * cos(a) + 10


def compute_franke(a, b):
    return (
        0.75 * exp(-((9 * a - 2) ** 2 + (9 * b - 2) ** 2) / 4)
        + 0.75 * exp(-((9 * a + 1) ** 2) / 49 - (9 * b + 1) / 10)
        + 0.5 * exp(-((9 * a - 7) ** 2 + (9 * b - 3) ** 2) / 4)
        - 0.2 * exp(-((9 * a - 4) ** 2) - (9 * b - 7) ** 2)
    )


def compute_ishigami(a, b, c):
    return sin(a) + 7 * sin(b) ** 2 + 0.1 * c**4 * sin(a)


def compute_friedman(a, b, c, d, e):
    return 10 * sin(pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def compute_otl_circuit(rb1, rb2, rf, rc1, rc2, beta):
    """The midpoint voltage of an output transformerless push-pull circuit."""
    base_voltage = 12 * rb2 / (rb1 + rb2)
    gain = beta * (rc2 + 9)
    return ((base_voltage + 0.74) * gain + 11.35 * rf + 0.74 * rf * gain / rc1) / (gain + rf)


def compute_piston(mass, area, initial_volume, stiffness, pressure, ambient, gas_temperature):
    """The time of one cycle of a piston."""
    force = pressure * area + 19.62 * mass - stiffness * initial_volume / area
    energy = pressure * initial_volume * ambient / gas_temperature
    volume = area / (2 * stiffness) * (sqrt(force**2 + 4 * stiffness * energy) - force)
    return 2 * pi * sqrt(mass / (stiffness + area**2 * energy / volume**2))


def compute_borehole(rw, r, tu, hu, tl, hl, length, kw):
    """The flow of water through a borehole between two aquifers."""
    log_ratio = log(r / rw)
    resistance = 1 + 2 * length * tu / (log_ratio * rw**2 * kw) + tu / tl
    return 2 * pi * tu * (hu - hl) / (log_ratio * resistance)


def compute_robot_arm(*inputs):
    """The distance from the shoulder to the end of an arm with four angles and four lengths."""
    angles = np.cumsum(inputs[:4], axis=0)
    return abs(np.sum(inputs[4:] * exp(1j * angles), axis=0))


def compute_wing_weight(area, fuel, aspect, sweep, pressure, taper, thickness, load, gross, paint):
    """The weight of a light aircraft's wing."""
    cosine = cos(np.radians(sweep))
    planform = area**0.758 * (aspect / cosine**2) ** 0.6 * taper**0.04
    loading = fuel**0.0035 * pressure**0.006 * (load * gross) ** 0.49
    return 0.036 * planform * loading * (100 * thickness / cosine) ** -0.3 + area * paint


# fmt: off
FUNCTIONS = {
    "Branin": EmulationFunction(compute_branin, [(-5, 10), (0, 15)]),
    "Franke": EmulationFunction(compute_franke, [(0, 1)] * 2),
    "Ishigami": EmulationFunction(compute_ishigami, [(-pi, pi)] * 3),
    "Friedman": EmulationFunction(compute_friedman, [(0, 1)] * 5),
    "OTL circuit": EmulationFunction(compute_otl_circuit, [
        (50, 150), (25, 70), (0.5, 3), (1.2, 2.5), (0.25, 1.2), (50, 300),
    ]),
    "piston": EmulationFunction(compute_piston, [
        (30, 60), (0.005, 0.02), (0.002, 0.01), (1000, 5000), (9e4, 11e4), (290, 296), (340, 360),
    ]),
    "borehole": EmulationFunction(compute_borehole, [
        (0.05, 0.15), (100, 50_000), (63_070, 115_600), (990, 1110),
        (63.1, 116), (700, 820), (1120, 1680), (9855, 12_045),
    ]),
    "robot arm": EmulationFunction(compute_robot_arm, [(0, 2 * pi)] * 4 + [(0, 1)] * 4),
    "wing weight": EmulationFunction(compute_wing_weight, [
        (150, 200), (220, 300), (6, 10), (-10, 10), (16, 45),
        (0.5, 1), (0.08, 0.18), (2.5, 6), (1700, 2500), (0.025, 0.08),
    ]),
}
# fmt: on
