"""The paths for one row equal the general forward pass bit for bit."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from glassnet import MLPClassifier
from glassnet.engine.cpu import forward
from glassnet.engine.cpu.single_row import SingleRowForward
from glassnet.engine.interface import INLINED_ACTIVATIONS
from glassnet.nn.architecture import Architecture
from glassnet.nn.embeddings import EMBEDDINGS, Embedding

COLUMN_COUNT = 5


@pytest.mark.parametrize(
    ("output_count", "output_activation"),
    [(1, "identity"), (1, "sigmoid"), (3, "softmax"), (70, "softmax"), (35, "tanh")],
)
def test_outputs_are_bit_identical_for_every_tail_and_formula(output_count, output_activation):
    rng = np.random.default_rng(output_count)
    populations = []
    for index, activation in enumerate([*INLINED_ACTIVATIONS, "elu"]):
        hidden = [(), (1,), (64, 64), (33, 15, 300)][index % 4]
        kinds = np.repeat([*EMBEDDINGS, "wave"], rng.integers(1, 150, len(EMBEDDINGS) + 1))
        embeddings = tuple(
            Embedding(str(kind), position % COLUMN_COUNT, position % 3)
            for position, kind in enumerate(kinds if index % 3 else ())
        )
        architecture = Architecture(
            (len(embeddings) or COLUMN_COUNT, *hidden, output_count),
            (*[activation] * len(hidden), output_activation),
            embeddings,
        )
        weights = rng.normal(0, 0.3, (1 + index % 2, architecture.weight_count))
        populations.append((architecture, weights.astype(np.float32)))
    x = rng.normal(size=(40, COLUMN_COUNT)).astype(np.float32)
    x[:, 0] = rng.integers(3, size=len(x))

    expected = np.concatenate([forward(*population, x) for population in populations])
    single_row = SingleRowForward(populations)
    actual = np.hstack([single_row.compute_outputs(row[None]) for row in x])
    assert np.isfinite(expected).mean() > 0.8
    np.testing.assert_array_equal(actual, expected)


def test_reused_jobs_keep_concurrent_rows_and_weights_apart():
    rng = np.random.default_rng(0)
    architecture = Architecture((COLUMN_COUNT, 300, 300, 3), ("tanh", "relu", "softmax"))
    weights = rng.normal(0, 0.1, (3, architecture.weight_count))
    x = rng.normal(size=(100, COLUMN_COUNT))

    def predict_rows(member_weights):
        return np.hstack([forward(architecture, member_weights[None], row[None]) for row in x])

    with ThreadPoolExecutor(3) as pool:
        actual = np.vstack(list(pool.map(predict_rows, weights)))
    np.testing.assert_array_equal(actual, forward(architecture, weights, x))


@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_probabilities_of_one_row_follow_edits_to_coefs(dtype):
    x = np.random.default_rng(0).normal(size=(20, COLUMN_COUNT)).astype(dtype)
    model = MLPClassifier(max_iter=1, random_state=0).fit(x, x[:, 0] > 0)
    for _ in range(3):
        model.coefs_[0] *= 4
        actual = np.vstack([model.predict_proba(row[None]) for row in x])
        np.testing.assert_array_equal(actual, model.predict_proba(x), strict=True)
