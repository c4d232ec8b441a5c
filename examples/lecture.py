"""The lecture's network: three sigmoid neurons classify x as inside or outside an interval."""

import numpy as np

from glassnet import SGD, Layer, Network, grid_search

x = [0.1, 0.2, 0.5, 0.6, 0.8, 1.0]
y = [0, 0, 1, 1, 0, 0]

network = Network(
    [Layer(1, 2, "sigmoid"), Layer(2, 1, "sigmoid")],
    weights=[0.1, 2, 0.1, -2, 3, 0.1, 0.1],  # neuron by neuron, each with its bias first
    reduction="sum",
    dtype="float64",
)


def print_weights(title, weights, cost):
    print(f"{title:17}J = {cost:9.6f}   w =", " ".join(f"{w:.6f}" for w in weights))


print_weights("start", network.weights, network.loss(x, y))
gradient = network.gradient(x, y)  # one matrix per layer
print("gradient", *(f"{g:.6f}" for matrix in gradient for g in matrix.flat))

network.train(x, y, epochs=1, batch_size=None, optimizer=SGD(0.5))
print_weights("after 1 epoch", network.weights, network.loss(x, y))

network.train(x, y, epochs=299, batch_size=None, optimizer=SGD(0.5))
print_weights("after 300 epochs", network.weights, network.loss(x, y))
print("classes", *network.predict(x))

best = grid_search(network, x, y, np.linspace(-10, 10, 10))
print_weights("best of the grid", best.weights, best.cost)
print(len(best.ties), "of its 10,000,000 points are equally good")
