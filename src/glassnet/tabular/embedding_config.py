"""Which embeddings a network gets for a table's inputs, and their initial parameters."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glassnet.nn.embeddings import Embedding
from glassnet.preprocessing.transforms import FLAG_INPUT, NUMERIC_INPUT
from glassnet.utils.typing import Array

# Small, so that an uninformative input has little influence.
_INITIAL_AMPLITUDES = {"scaled": 0.3, "one_hot": 0.3, "wave": 0.0, "step": 0.15}
_INITIAL_LOG_STEEPNESS = 1.25
_MAX_CYCLES_PER_GAP = 0.1
_QUANTILE_SAMPLE_ROWS = 2000


class EmbeddingConfig(NamedTuple):
    """Every input is scaled or one-hot encoded; a numeric one also gets waves and steps."""

    wave_count: int  # per numeric input
    frequency_scale: float  # the standard deviation of the waves' initial frequencies
    step_count: int  # per numeric input

    def limit_counts(self, max_count: int) -> "EmbeddingConfig":
        """Return a copy with at most `max_count` waves, and as many steps, per input."""
        return self._replace(
            wave_count=min(self.wave_count, max_count), step_count=min(self.step_count, max_count)
        )

    def create_embeddings(self, input_types: Sequence[int]) -> tuple[Embedding, ...]:
        """Return the embeddings, grouped by kind. A positive input type is a category count."""
        scaled: list[Embedding] = []
        one_hot: list[Embedding] = []
        waves: list[Embedding] = []
        steps: list[Embedding] = []
        for index, input_type in enumerate(input_types):
            if input_type in (NUMERIC_INPUT, FLAG_INPUT):
                scaled.append(Embedding("scaled", index))
            else:
                one_hot += [Embedding("one_hot", index, category) for category in range(input_type)]
            if input_type == NUMERIC_INPUT:
                waves += [Embedding("wave", index)] * self.wave_count
                steps += [Embedding("step", index)] * self.step_count
        return (*scaled, *one_hot, *waves, *steps)

    def draw_parameters(self, embeddings: Sequence[Embedding], x: Array, seeds: Array) -> Array:
        """Return initial (amplitude, frequency, phase) as (seeds, embeddings, 3).

        x: (rows, inputs); the steps start at its quantiles.
        """
        kinds = np.array([embedding.kind for embedding in embeddings])
        waves = np.flatnonzero(kinds == "wave")
        steps = np.flatnonzero(kinds == "step")
        sample = np.sort(x[:: 1 + len(x) // _QUANTILE_SAMPLE_ROWS], axis=0)
        # Training cannot see what a wave does between the values of a column that has few.
        value_counts = 1 + np.count_nonzero(np.diff(sample, axis=0), axis=0)
        gaps = (sample[-1] - sample[0]) / np.maximum(value_counts - 1, 1)
        wave_gaps = gaps[[embeddings[index].column_index for index in waves.tolist()]]
        frequency_scales = np.minimum(
            self.frequency_scale, _MAX_CYCLES_PER_GAP / (wave_gaps + 1e-9)
        )
        sorted_values = sample[:, [embeddings[index].column_index for index in steps.tolist()]]

        parameters = np.zeros((len(seeds), len(embeddings), 3))
        amplitudes, frequencies, phases = np.moveaxis(parameters, -1, 0)
        amplitudes[:] = [_INITIAL_AMPLITUDES[kind] for kind in kinds]
        frequencies[:, steps] = _INITIAL_LOG_STEEPNESS
        for member, seed in enumerate(seeds):
            rng = np.random.default_rng(seed)
            frequencies[member, waves] = rng.normal(0, frequency_scales)
            phases[member, waves] = rng.random(len(waves))
            # An input's steps are stratified over its quantiles, each halfway to the next value.
            positions = np.arange(len(steps)) + rng.random(len(steps))
            quantiles = positions / max(self.step_count, 1) % 1
            lower = sorted_values[(quantiles * len(sample)).astype(int), np.arange(len(steps))]
            upper = np.where(sorted_values > lower, sorted_values, sorted_values[-1]).min(axis=0)
            phases[member, steps] = (lower + upper) / 2
        return parameters
