"""Small synthetic datasets for the lesson and the lab.

The 2-D generators share one signature, `(row_count, noise, rng, class_count)`, where `noise`
scales the Gaussian noise. Each returns `x` of shape (row_count, 2), within about ±2.5, and `y` of
shape (row_count,). The regression generators ignore `class_count`.
"""

import numpy as np

from glassnet.utils.typing import Array

# (x, y) of the lecture's six points: class 1 ("inside") lies between two intervals of class 0.
LECTURE_DATA = [0.1, 0.2, 0.5, 0.6, 0.8, 1.0], [0, 0, 1, 1, 0, 0]
LECTURE_INITIAL_WEIGHTS = [0.1, 2, 0.1, -2, 3, 0.1, 0.1]


def make_noisy_curve(row_count: int, noise: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """Generate a 1-D regression dataset: `x` of shape (row_count, 1), `y` of shape (row_count,).

    noise: standard deviation of the Gaussian noise added to `y`.
    """
    x = rng.uniform(-3, 3, row_count)
    return x[:, None], np.sin(2 * x) + 0.3 * x + rng.normal(0, noise, row_count)


def make_circles(
    row_count: int, noise: float, rng: np.random.Generator, class_count: int
) -> tuple[Array, Array]:
    """Generate a disc surrounded by concentric rings, one class each."""
    y = np.arange(row_count) % class_count
    radius = 2.3 * (y + rng.uniform(0, 0.65, row_count)) / (class_count - 0.35)
    angle = rng.uniform(0, 7, row_count)
    return _add_noise(_polar_to_cartesian(radius, angle), noise, rng), y


def make_xor(
    row_count: int, noise: float, rng: np.random.Generator, class_count: int
) -> tuple[Array, Array]:
    """Generate four quadrants. With two classes, opposite quadrants have the same class."""
    quadrants = np.arange(row_count) % 4
    signs = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]])
    x = signs[quadrants] * rng.uniform(0.15, 2.3, (row_count, 2))
    return _add_noise(x, noise, rng), quadrants % class_count


def make_blobs(
    row_count: int, noise: float, rng: np.random.Generator, class_count: int
) -> tuple[Array, Array]:
    """Generate one Gaussian cluster per class, evenly spaced on a circle."""
    y = np.arange(row_count) % class_count
    centers = _polar_to_cartesian(1.4, 2 * np.pi * (y / class_count + 1 / 8))
    return _add_noise(centers, 0.6 / class_count + 1.5 * noise, rng), y


def make_spirals(
    row_count: int, noise: float, rng: np.random.Generator, class_count: int
) -> tuple[Array, Array]:
    """Generate one spiral arm per class."""
    y = np.arange(row_count) % class_count
    t = np.linspace(0.03, 1, row_count)
    x = _polar_to_cartesian(2.3 * t, 2 * np.pi * (3.5 * t + y) / class_count)
    return _add_noise(x, noise / 2, rng), y


def make_slope(
    row_count: int, noise: float, rng: np.random.Generator, class_count: int
) -> tuple[Array, Array]:
    """Generate a regression target that is linear in both inputs."""
    x = rng.uniform(-2.4, 2.4, (row_count, 2))
    return x, _add_noise(x.sum(axis=1) / 4, noise, rng)


def make_bumps(
    row_count: int, noise: float, rng: np.random.Generator, class_count: int
) -> tuple[Array, Array]:
    """Generate a regression target that is a product of two sinusoids."""
    x = rng.uniform(-2.4, 2.4, (row_count, 2))
    return x, _add_noise(np.cos(1.9 * x[:, 0]) * np.sin(1.3 * x[:, 1]), noise, rng)


def _polar_to_cartesian(radius: Array | float, angle: Array) -> Array:
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])


def _add_noise(values: Array, standard_deviation: float, rng: np.random.Generator) -> Array:
    return values + rng.normal(0, standard_deviation, values.shape)
