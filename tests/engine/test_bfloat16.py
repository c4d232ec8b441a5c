"""The CPU engine's bfloat16 products. Without the instruction, an equivalent one is emitted."""

import numpy as np
import pytest
from cases import make_problem, run_python
from llvmlite import ir

from glassnet import SGD, Network
from glassnet.engine import cpu
from glassnet.engine.cpu import host
from glassnet.engine.cpu.simd import bfloat16
from glassnet.engine.interface import EpochRange, TrainingState
from glassnet.training.config import assign_rows, create_training_config


def add_pair_products_in_float32(a, b, total):
    builder = total.builder
    integer_type = ir.VectorType(ir.IntType(32), total.vector_type.count)

    def split_pairs(register):
        bits = builder.bitcast(register.value, integer_type)
        first = builder.shl(bits, ir.Constant(integer_type, [16] * integer_type.count))
        second = builder.and_(bits, ir.Constant(integer_type, [-1 << 16] * integer_type.count))
        return [
            total.with_value(builder.bitcast(half, total.vector_type)) for half in (first, second)
        ]

    (a1, a2), (b1, b2) = split_pairs(a), split_pairs(b)
    return total + a2 * b2 + a1 * b1


@pytest.fixture(autouse=True)
def provide_bfloat16(monkeypatch):
    if not host.HAS_BFLOAT16:
        monkeypatch.setattr(host, "HAS_BFLOAT16", True)
        monkeypatch.setattr(bfloat16, "add_pair_products", add_pair_products_in_float32)


def compute_step(sizes, weights, x, y, precision, hidden="identity", threads=1):
    """Return the change of `weights` in one step of gradient descent: the gradient."""
    network = Network.of_sizes(sizes, hidden, weights=weights, reduction="sum", threads=threads)
    dataset = network.objective.prepare_dataset(x, y)
    config = create_training_config(network.objective, network.seeds, SGD(1))
    config = assign_rows(config._replace(precision=precision), dataset, batch_size=None)
    state = TrainingState.from_weights(network.member_weights)
    trainer = cpu.Trainer(network.objective.architecture, state, config, threads)
    trainer.train_epochs(dataset, EpochRange(np.arange(1), first_epoch=0, epoch_count=1))
    return weights - network.weights


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("sizes", "row_count"),
    [([32, 32, 32], 32), ([33, 97, 35], 77), ([601, 40, 530], 65), ([40, 200, 64], 301)],
)
def test_small_integers_give_the_exact_gradient(sizes, row_count, threads):
    """bfloat16 holds every integer up to 256, so any difference is an indexing error."""
    rng = np.random.default_rng(0)

    def draw_integers(*shape):
        return rng.choice([-1.0, 0.0, 1.0], shape, p=[0.03, 0.94, 0.03])

    weights = draw_integers(len(Network.of_sizes(sizes).weights))
    data = (draw_integers(row_count, sizes[0]), draw_integers(row_count, sizes[-1]))
    expected = compute_step(sizes, weights, *data, "float32")
    assert np.count_nonzero(expected) > len(expected) / 10
    actual = compute_step(sizes, weights, *data, "bfloat16", threads=threads)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(("value", "rounded"), [(1 + 2**-9, 1), (-1 - 3 * 2**-9, -1 - 2**-7)])
def test_operands_are_rounded_to_nearest(value, rounded):
    # With zero weights and y = -1 every delta is 1, so a weight's gradient is its input's sum.
    x = np.full((64, 40), value)
    step = compute_step([40, 40], np.zeros(40 * 41), x, np.full((64, 40), -1.0), "bfloat16")
    assert (step.reshape(40, 41)[:, 1:] == 64 * rounded).all()


def test_gradient_is_within_rounding_error_of_float32():
    sizes = [50, 129, 300, 40]
    network, x, y = make_problem(sizes, 200, output="identity", dtype="float32")
    expected = compute_step(sizes, network.weights, x, y, "float32", "tanh")
    actual = compute_step(sizes, network.weights, x, y, "bfloat16", "tanh")
    assert 1e-4 < np.linalg.norm(actual - expected) / np.linalg.norm(expected) < 1e-2


@pytest.mark.skipif(not host.IS_X86, reason="LLVM targets only this machine's architecture")
def test_product_compiles_to_the_bfloat16_instruction(tmp_path):
    result = run_python(
        "-c",
        "from glassnet.engine.cpu import linking; linking._compile_bfloat16_product()",
        NUMBA_CPU_NAME="znver5",
        NUMBA_CPU_FEATURES="+avx512f,+avx512bf16",
        NUMBA_CACHE_DIR=str(tmp_path),
        NUMBA_DUMP_ASSEMBLY="1",
    )
    assert "vdpbf16ps" in result.stdout
