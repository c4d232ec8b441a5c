"""The wire format of frames: JSON, with images as base64 strings of one byte per pixel."""

import base64
import json
from typing import Any

import numpy as np

from glassnet.utils.typing import Array

type JsonObject = dict[str, Any]  # its values may include NumPy arrays and scalars


def encode_json(frame: JsonObject) -> str:
    """Serialize `frame`. NaN and infinity are allowed only in NumPy values, and become null."""
    return json.dumps(frame, default=_convert_array, allow_nan=False)


def encode_intensities(intensities: Array) -> str:
    """Quantize values in [0, 1] to bytes, in row-major order, and return them as base64."""
    quantized = (np.nan_to_num(intensities).clip(0, 1) * 255).round().astype(np.uint8)
    return base64.b64encode(quantized.tobytes()).decode()


def _convert_array(value: Any) -> Any:
    array = np.asarray(value)
    objects = array.astype(object)
    objects[~np.isfinite(array)] = None
    return objects.tolist()
