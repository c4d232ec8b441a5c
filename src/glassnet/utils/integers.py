"""Integer division and rounding, for sizes and strides."""


def ceil_divide(dividend: int, divisor: int) -> int:
    """Return dividend / divisor, rounded up."""
    return -(-dividend // divisor)


def round_up(count: int, multiple: int) -> int:
    """Return the smallest multiple of `multiple` that is >= `count`."""
    return ceil_divide(count, multiple) * multiple
