"""The article's experiment: a four-layer network against linear regression on a noisy curve.

The network trains on batches from a generator. Pass a file name to save a plot (needs Matplotlib).
"""

import sys

import numpy as np

from glassnet import Adam, Layer, Network, schedules

rng = np.random.default_rng(0)
NOISE_STD = 0.15


def generate_data(row_count):
    x = rng.uniform(-3, 3, row_count)
    return x, np.sin(2 * x) + 0.3 * x + rng.normal(0, NOISE_STD, row_count)


x, y = generate_data(400)
x_test, y_test = generate_data(400)


def iterate_batches():
    for row_indices in rng.permutation(len(x)).reshape(-1, 20):
        yield x[row_indices], y[row_indices]


network = Network(
    [Layer(1, 16, "tanh"), Layer(16, 16, "tanh"), Layer(16, 16, "tanh"), Layer(16, 1)], seed=0
)
network.train(iterate_batches, epochs=150, optimizer=Adam(0.01), schedule=schedules.Cosine(150))
linear_model = np.polynomial.Polynomial.fit(x, y, deg=1)
predictors = {"linear regression": linear_model, "network": network.predict}

for name, predict in predictors.items():
    rmse = np.sqrt(np.mean((predict(x_test) - y_test) ** 2))
    print(f"{name}: test RMSE {rmse:.3f}")
print(f"noise in the data: {NOISE_STD}")

if len(sys.argv) > 1:
    import matplotlib.pyplot as plt

    grid = np.linspace(-3, 3, 300)
    plt.scatter(x_test, y_test, s=8, color="0.7", label="test rows")
    for name, predict in predictors.items():
        plt.plot(grid, predict(grid), linewidth=2, label=name)
    plt.gca().set(xlabel="x", ylabel="y", title="A four-layer network follows the curve")
    plt.legend()
    plt.savefig(sys.argv[1], dpi=120)
