"""A reference network in NumPy and float64, which shares no code with glassnet.

Activations and losses are written without their derivatives. Those come from complex-step
differentiation, f′(z) = Im f(z + ih) / h, which is exact to rounding.
"""

import numpy as np

ACTIVATIONS = {
    "identity": lambda z: z,
    "sigmoid": lambda z: 1 / (1 + np.exp(-z)),
    "tanh": np.tanh,
    "relu": lambda z: z * (z.real > 0),
    "leaky_relu": lambda z: np.where(z.real > 0, z, 0.01 * z),
    "silu": lambda z: z / (1 + np.exp(-z)),
    "gelu": lambda z: z / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (z + 0.044715 * z**3))),
    "exp": np.exp,
    "softplus": lambda z: np.log(1 + np.exp(z)),
    "elu": lambda z: np.where(z.real > 0, z, np.exp(z) - 1),
    "mish": lambda z: z * np.tanh(np.log(1 + np.exp(z))),
    "sin": np.sin,
    "softmax": lambda z: np.exp(z) / np.exp(z).sum(axis=1, keepdims=True),
}
LOSSES = {
    "squared_error": lambda a, y: (a - y) ** 2 / 2,
    "absolute_error": lambda a, y: np.sqrt((a - y) ** 2),
    "huber": lambda a, y: np.where(abs(a - y) < 1, (a - y) ** 2 / 2, np.sqrt((a - y) ** 2) - 0.5),
    "quantile": lambda a, y: np.where(a.real > y, 0.2 * (a - y), 0.8 * (y - a)),
    "gamma": lambda a, y: np.log(a / y) + y / a - 1,
    "tweedie": lambda a, y: -4 * np.sqrt(y) + 2 * y / np.sqrt(a) + 2 * np.sqrt(a),  # power 1.5
    "poisson": lambda a, y: y * np.log(np.maximum(y, 1e-300) / a) - y + a,
    "binary_log_loss": lambda a, y: -y * np.log(a) - (1 - y) * np.log(1 - a),
    "multiclass_log_loss": lambda a, y: -y * np.log(a),
}

_COMPLEX_STEP = 1e-30


class ReferenceNetwork:
    """A copy of a `Network`. Each layer is a matrix of neurons × (1 + inputs), biases first.

    With layer norm, the matrix has two more columns: the gains and the shifts.
    """

    def __init__(self, network):
        self.matrices = [np.array(layer.matrix, float) for layer in network.layers]
        self.activation_names = [layer.activation for layer in network.layers]
        self.options = [layer.options for layer in network.layers]
        self.input_counts = [layer.inputs for layer in network.layers]
        self.loss_name = network.objective.loss.name
        self.sums_loss = network.objective.sums_loss
        self.l2 = float(network.objective.l2)

    @property
    def weights(self):
        return np.concatenate([matrix.ravel() for matrix in self.matrices])

    def forward(self, x):
        """Return the layers' pre-activations, and x followed by their activations."""
        pre_activations = []
        activations = [np.asarray(x, float)]
        for index, matrix in enumerate(self.matrices):
            inputs = activations[-1]
            pre_activations.append(inputs @ self._get_weights(index).T + matrix[:, 0])
            outputs = self._activate(index, pre_activations[-1])
            activations.append(inputs + outputs if self.options[index].residual else outputs)
        return pre_activations, activations

    def _get_weights(self, index):
        return self.matrices[index][:, 1 : 1 + self.input_counts[index]]

    def _activate(self, index, z, gain_step=0, shift_step=0):
        if self.options[index].layer_norm:
            gains, shifts = self.matrices[index][:, -2:].T
            deviations = z - z.mean(axis=1, keepdims=True)
            std = np.sqrt((deviations**2).mean(axis=1, keepdims=True) + 1e-5)
            z = deviations / std * (gains + gain_step) + shifts + shift_step
        return ACTIVATIONS[self.activation_names[index]](z)

    def _keep_penalized(self, index, matrix):
        result = np.zeros_like(matrix)
        columns = slice(1, 1 + self.input_counts[index])
        result[:, columns] = matrix[:, columns]
        return result

    def loss(self, x, y, row_weights=None):
        """Return what `Network.loss` should: the weighted loss plus the L2 penalty."""
        row_weights = np.ones(len(x)) if row_weights is None else row_weights
        _, activations = self.forward(x)
        row_losses = LOSSES[self.loss_name](activations[-1], self._encode_targets(y)).sum(axis=1)
        total = row_losses @ row_weights / (1 if self.sums_loss else row_weights.sum())
        weights = map(self._get_weights, range(len(self.matrices)))
        return total + self.l2 / 2 * sum((matrix**2).sum() for matrix in weights)

    def compute_deltas(self, x, y, row_weights):
        """Return each layer's deltas, d(weighted loss)/dz: rows × neurons."""
        return self._backpropagate(x, y, row_weights)[0]

    def _backpropagate(self, x, y, row_weights):
        """Return the deltas, and each layer's gradient of its gains and shifts, if any."""
        pre_activations, activations = self.forward(x)
        targets = self._encode_targets(y)
        if self.loss_name.endswith("log_loss"):
            deltas = [(activations[-1] - targets) * row_weights[:, None]]
        else:
            output_activation = ACTIVATIONS[self.activation_names[-1]]
            perturbed_outputs = output_activation(pre_activations[-1] + _COMPLEX_STEP * 1j)
            perturbed_losses = LOSSES[self.loss_name](perturbed_outputs, targets)
            deltas = [perturbed_losses.imag * row_weights[:, None] / _COMPLEX_STEP]
        norm_gradients = [np.empty((len(matrix), 0)) for matrix in self.matrices]
        output_gradient = 0
        step = _COMPLEX_STEP * 1j
        for index in reversed(range(len(self.matrices) - 1)):
            skip_gradient = output_gradient if self.options[index + 1].residual else 0
            output_gradient = deltas[0] @ self._get_weights(index + 1) + skip_gradient
            scaled_gradient = output_gradient / _COMPLEX_STEP
            z = pre_activations[index]
            if not self.options[index].layer_norm:
                deltas.insert(0, scaled_gradient * self._activate(index, z + step).imag)
                continue
            # Every output depends on every z, so the Jacobian is taken one column at a time.
            columns = [self._activate(index, z + step * unit).imag for unit in np.eye(z.shape[1])]
            deltas.insert(0, np.einsum("jrn,rn->rj", columns, scaled_gradient))
            perturbed = [self._activate(index, z, step, 0), self._activate(index, z, 0, step)]
            norm_gradients[index] = np.einsum("prn,rn->np", np.imag(perturbed), scaled_gradient)
        return deltas, norm_gradients

    def gradient(self, x, y, row_weights=None, divisor=None, l2_fraction=1):
        """Return what `Network.gradient` should: one matrix per layer.

        divisor: of a mean loss; by default, the sum of `row_weights`.
        l2_fraction: the part of the penalty that belongs to these rows.
        """
        row_weights = np.ones(len(x)) if row_weights is None else row_weights
        divisor = 1 if self.sums_loss else divisor or row_weights.sum()
        _, activations = self.forward(x)
        deltas, norm_gradients = self._backpropagate(x, y, row_weights)
        gradients = []
        for index, matrix in enumerate(self.matrices):
            inputs = np.column_stack([np.ones(len(x)), activations[index]])
            loss_gradient = np.column_stack([deltas[index].T @ inputs, norm_gradients[index]])
            penalty_gradient = l2_fraction * self.l2 * self._keep_penalized(index, matrix)
            gradients.append(loss_gradient / divisor + penalty_gradient)
        return gradients

    def train(
        self, x, y, epochs, batch_size, optimizer, row_weights=None, schedule=None, layer_rates=None
    ):
        """Do what `Network.train` should with shuffle=False."""
        row_weights = np.ones(len(x)) if row_weights is None else row_weights
        first_moments = [np.zeros_like(matrix) for matrix in self.matrices]
        second_moments = [np.zeros_like(matrix) for matrix in self.matrices]
        batch_starts = range(0, len(x), batch_size)
        for t in range(epochs * len(batch_starts)):
            start = batch_starts[t % len(batch_starts)]
            batch = slice(start, start + batch_size)
            row_count = len(x[batch])
            gradients = self.gradient(
                x[batch],
                y[batch],
                row_weights[batch],
                divisor=row_count * row_weights.mean(),
                l2_fraction=row_count / len(x) if self.sums_loss else 1,
            )
            for i, (w, g) in enumerate(zip(self.matrices, gradients, strict=True)):
                learning_rate = optimizer.learning_rate * (layer_rates[i] if layer_rates else 1)
                if schedule:
                    learning_rate *= schedule(t / len(batch_starts))
                if hasattr(optimizer, "beta1"):
                    beta1 = optimizer.beta1
                    beta2 = optimizer.beta2
                    first_moments[i] = beta1 * first_moments[i] + (1 - beta1) * g
                    second_moments[i] = beta2 * second_moments[i] + (1 - beta2) * g**2
                    correction = np.sqrt(1 - beta2 ** (t + 1)) / (1 - beta1 ** (t + 1))
                    denominator = np.sqrt(second_moments[i]) + optimizer.epsilon
                    change = -learning_rate * correction * first_moments[i] / denominator
                else:
                    first_moments[i] = optimizer.momentum * first_moments[i] - learning_rate * g
                    change = first_moments[i]
                    if optimizer.nesterov:
                        change = optimizer.momentum * first_moments[i] - learning_rate * g
                w += change - learning_rate * optimizer.weight_decay * self._keep_penalized(i, w)

    def _encode_targets(self, y):
        """Return y as rows × outputs; class indices become one-hot rows."""
        output_count = len(self.matrices[-1])
        if y.ndim == 1 and output_count > 1:
            return np.eye(output_count)[y]
        return y.reshape(len(y), -1)
