"""The network's inputs: features derived from two columns, and a saved model's embeddings."""

import numpy as np

from glassnet.preprocessing.transforms import NUMERIC_INPUT, InputTransform
from glassnet.tabular.ensemble import FoldEnsemble


def create_features(
    base_inputs: list[InputTransform], feature_names: tuple[str, ...]
) -> list[InputTransform]:
    """Derive the features in `feature_names` from `base_inputs`, which are x1 and x2."""
    inputs_by_number = dict(enumerate(base_inputs, start=1))
    features = {f"x{n}": x for n, x in inputs_by_number.items()}
    for n, x in inputs_by_number.items():
        features[f"x{n}x{n}"] = _derive_transform(f"{x.label}²", "product", (x, x))
    if len(base_inputs) == 2:
        x1, x2 = base_inputs
        features["x1x2"] = _derive_transform(f"{x1.label}·{x2.label}", "product", (x1, x2))
    for n, x in inputs_by_number.items():
        features[f"sin{n}"] = _derive_transform(f"sin 2·{x.label}", "sine", (x,), constants=(2.0,))
    return [transform for name, transform in features.items() if name in feature_names]


def freeze_embeddings(
    ensemble: FoldEnsemble, transforms: list[InputTransform], labels: list[str]
) -> list[InputTransform]:
    """Convert the embeddings of the first network into transforms with constant parameters."""
    embeddings = ensemble.architecture.embeddings
    parameter_rows = ensemble.architecture.get_embedding_parameters(ensemble.weights[0])
    return [
        InputTransform(
            label=label,
            column_index=transforms[embedding.column_index].column_index,
            input_type=NUMERIC_INPUT,
            formula=embedding.kind,
            constants=np.array([embedding.category_index, *parameters]),
            sources=(transforms[embedding.column_index],),
        )
        for label, embedding, parameters in zip(labels, embeddings, parameter_rows, strict=True)
    ]


def _derive_transform(
    label: str, formula: str, sources: tuple[InputTransform, ...], constants: tuple[float, ...] = ()
) -> InputTransform:
    return InputTransform(
        label=label,
        column_index=sources[0].column_index,
        input_type=NUMERIC_INPUT,
        formula=formula,
        constants=np.array(constants),
        sources=sources,
    )
