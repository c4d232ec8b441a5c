"""The same fit in each library: Adam at 0.001, Glorot initialization, a shuffle every epoch.

Each library has a factory that takes a `Workload`, does the untimed setup and returns `fit`.
`fit()` trains a new model and returns its predictor, which maps x to class probabilities or values.
"""

from itertools import pairwise

import numpy as np

import glassnet
from glassnet import Layer, Network
from glassnet.nn.architecture import select_hidden_options


def create_network(workload, seed=0):
    """Return the untrained glassnet `Network` of `workload`."""
    activations = [workload.activation for _ in workload.layer_sizes[1:-1]]
    activations.append("identity" if workload.is_regression else "softmax")
    layer_shapes = pairwise(workload.layer_sizes)
    layer_options = select_hidden_options(
        workload.layer_sizes, workload.layer_norm, workload.residual
    )
    layers = [
        Layer(*shape, activation, init="glorot", **options._asdict())
        for shape, activation, options in zip(layer_shapes, activations, layer_options, strict=True)
    ]
    return Network(layers, seed=seed, dtype=workload.dtype)


def create_glassnet_fit(workload):
    """Return `fit` for glassnet's `Network`."""

    def fit():
        model = create_network(workload)
        x, y = workload.get_data()
        model.train(x, y, epochs=workload.epochs, batch_size=workload.batch_size, progress=False)
        return model

    return fit


def create_sklearn_fit(workload):
    """Return `fit` for scikit-learn's MLP estimators."""
    from sklearn import neural_network

    return _create_estimator_fit(workload, neural_network)


def create_dropin_fit(workload):
    """Return `fit` for glassnet's MLP estimators."""
    return _create_estimator_fit(workload, glassnet)


def _create_estimator_fit(workload, module):
    estimator_class = module.MLPRegressor if workload.is_regression else module.MLPClassifier
    activation = "logistic" if workload.activation == "sigmoid" else workload.activation

    def fit():
        estimator = estimator_class(
            hidden_layer_sizes=workload.layer_sizes[1:-1],
            activation=activation,
            batch_size=workload.batch_size,
            max_iter=workload.epochs,
            n_iter_no_change=workload.epochs,
            random_state=0,
        )
        x, y = workload.get_data()
        estimator.fit(x, y)
        return estimator.predict if workload.is_regression else estimator.predict_proba

    return fit


def create_torch_fit(workload):
    """Return `fit` for eager PyTorch with fused Adam. `workload` must be a ReLU classifier."""
    import torch

    x, y = map(torch.from_numpy, workload.get_data())

    def fit():
        model = torch.nn.Sequential()
        for layer in create_network(workload).layers:
            linear = torch.nn.Linear(layer.inputs, layer.neurons)
            linear.weight.data = torch.tensor(layer.weights.T.copy())
            torch.nn.init.zeros_(linear.bias)
            model.extend([linear, torch.nn.ReLU()])
        model = model[:-1]  # no ReLU on the logits
        optimizer = torch.optim.Adam(model.parameters(), fused=True)
        for _ in range(workload.epochs):
            for row_indices in torch.randperm(len(x)).split(workload.batch_size):
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(x[row_indices]), y[row_indices]).backward()
                optimizer.step()
        return lambda inputs: model(torch.from_numpy(inputs)).softmax(1).detach().numpy()

    return fit


def create_jax_fit(workload, member_count=None, on_gpu=False, operand_dtype=None):
    """Return `fit` for JAX. An epoch is one compiled `scan` over data already on the device.

    member_count: if given, trains that many networks with `vmap`; the first one predicts.
    on_gpu: whether to shuffle the rows on the device instead of with NumPy.
    operand_dtype: of the forward and backward pass, such as "bfloat16"; by default the weights'.
    """
    import jax
    import optax

    x, y = map(jax.numpy.asarray, workload.get_data())
    activation = getattr(jax.nn, workload.activation)
    layer_options = [layer.options for layer in create_network(workload).layers]
    optimizer = optax.adam(1e-3)
    rng = np.random.default_rng(0)
    used_row_count = (
        workload.row_count // workload.batch_size * workload.batch_size
    )  # `scan` needs equal batches

    def compute_logits(layers, a):
        for (weights, biases, *norm), options in zip(layers[:-1], layer_options, strict=False):
            z = a @ weights + biases
            if options.layer_norm:
                gains, shifts = norm
                z = jax.nn.standardize(z, epsilon=1e-5) * gains + shifts
            a = a + activation(z) if options.residual else activation(z)
        weights, biases = layers[-1]
        return a @ weights + biases

    def compute_loss(layers, x, y):
        operands = jax.tree.map(lambda leaf: leaf.astype(operand_dtype or leaf.dtype), (layers, x))
        logits = compute_logits(*operands).astype(x.dtype)
        if workload.is_regression:
            return optax.l2_loss(logits[:, 0], y).mean()
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()

    def run_epoch(state, batch_indices, x, y):
        def run_step(state, row_indices):
            layers, optimizer_state = state
            gradients = jax.grad(compute_loss)(layers, x[row_indices], y[row_indices])
            updates, optimizer_state = optimizer.update(gradients, optimizer_state)
            return (optax.apply_updates(layers, updates), optimizer_state), None

        return jax.lax.scan(run_step, state, batch_indices)[0]

    def create_state(seed):
        layers = [
            (
                layer.weights,
                layer.biases,
                *((layer.gains, layer.shifts) if options.layer_norm else ()),
            )
            for layer, options in zip(
                create_network(workload, seed).layers, layer_options, strict=True
            )
        ]
        layers = jax.tree.map(jax.numpy.asarray, layers)
        return layers, optimizer.init(layers)

    def shuffle_on_host():
        return rng.permutation(workload.row_count)[:used_row_count].reshape(-1, workload.batch_size)

    @jax.jit
    def shuffle_on_device(epoch):
        keys = jax.random.split(jax.random.key(epoch), member_count or 1)
        permute = jax.vmap(
            lambda key: jax.random.permutation(key, workload.row_count)[:used_row_count]
        )
        if member_count:
            return permute(keys).reshape(member_count, -1, workload.batch_size)
        return permute(keys).reshape(-1, workload.batch_size)

    if member_count:
        member_states = [create_state(seed) for seed in range(member_count)]
        initial_state = jax.tree.map(lambda *leaves: jax.numpy.stack(leaves), *member_states)
        run_compiled_epoch = jax.jit(jax.vmap(run_epoch, in_axes=(0, 0, None, None)))
    else:
        initial_state = create_state(seed=0)
        run_compiled_epoch = jax.jit(run_epoch)

    def fit():
        state = initial_state
        for epoch in range(workload.epochs):
            if on_gpu:
                batch_indices = shuffle_on_device(epoch)
            elif member_count:
                batch_indices = np.stack([shuffle_on_host() for _ in range(member_count)])
            else:
                batch_indices = shuffle_on_host()
            state = run_compiled_epoch(state, batch_indices, x, y)
        layers, _ = jax.block_until_ready(state)

        def predict(inputs):
            first_member = jax.tree.map(lambda leaf: leaf[0], layers) if member_count else layers
            logits = compute_logits(first_member, inputs)
            return logits if workload.is_regression else jax.nn.softmax(logits)

        return predict

    return fit
