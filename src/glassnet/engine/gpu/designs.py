"""Creates the job that implements a strategy."""

from glassnet.engine.gpu.job import Job, OnChipJob
from glassnet.engine.gpu.layered_job import LayeredJob
from glassnet.engine.gpu.spec import KernelSpec
from glassnet.engine.gpu.strategy import OnChipStrategy, Strategy
from glassnet.engine.interface import Dataset
from glassnet.nn.losses import LossConfig
from glassnet.utils.typing import Array


def create_job(
    spec: KernelSpec, strategy: Strategy, weights: Array, dataset: Dataset, loss: LossConfig | None
) -> Job:
    """Upload `weights` (members × weights) and `dataset`, and allocate the kernels' buffers."""
    if isinstance(strategy, OnChipStrategy):
        return OnChipJob(spec, strategy, weights, dataset, loss)
    return LayeredJob(spec, strategy, weights, dataset, loss)
