"""`python -m benchmarks [section ...]` prints each section's results as Markdown tables."""

import sys
import warnings
from importlib import import_module

from sklearn.exceptions import ConvergenceWarning

from benchmarks.measure import describe_machine

# Each section is a module of this package with a `main` function.
DEFAULT_SECTIONS = [
    "training",
    "shapes",
    "formulas",
    "populations",
    "dropin",
    "overheads",
    "tables",
    "insurance",
    "intervals",
    "prediction",
    "explanations",
    "distillation",
    "surrogates",
    "reading",
    "startup",
    "commands",
    "growth",
    "lab",
    "streaming",
    "cluster",
    "tuning",
    "diagnosis",
]
ALL_SECTIONS = [*DEFAULT_SECTIONS, "gpu"]


def main(requested_sections):
    """Run `requested_sections`, or `DEFAULT_SECTIONS` if it is empty."""
    for section in requested_sections:
        if section not in ALL_SECTIONS:
            sys.exit(f"section must be one of {', '.join(ALL_SECTIONS)}; got {section!r}")
    warnings.simplefilter("ignore", ConvergenceWarning)  # fits stop after a fixed epoch count
    warnings.filterwarnings("ignore", ".*counted as")  # categories that only the test rows have
    warnings.filterwarnings("ignore", "Sending large graph")  # from Dask, during untimed setup
    print(describe_machine())
    for section in requested_sections or DEFAULT_SECTIONS:
        print(f"\n## {section}\n")
        import_module(f"benchmarks.{section}").main()


if __name__ == "__main__":  # Dask worker processes import this module too
    main(sys.argv[1:])
