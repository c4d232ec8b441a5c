"""How often the diagnosis identifies a model's state, on public tables."""

from collections import Counter, defaultdict

import glassnet
from benchmarks.diagnosis_runs import INTERFACES, STATES, create_runs
from benchmarks.measure import print_header, print_row
from benchmarks.public_tables import (
    DEVELOPMENT_TABLES,
    DIAGNOSIS_TABLES,
    TEST_TABLES,
    VALIDATION_TABLES,
)

TABLE_GROUPS = {
    "development": DEVELOPMENT_TABLES | VALIDATION_TABLES | TEST_TABLES,
    "held-out": DIAGNOSIS_TABLES,
}
OUTCOMES = ("right", "inconclusive", "missed", "wrong", "opposite")

EXPECTED_TROUBLES = {
    "healthy": None,
    "underfitted": "underfitting",
    "overfitted": "overfitting",
    "diverged": "divergence",
    "dead units": "dead units",
    "shifted": "shifted rows",
}
# The findings whose remedies would make each state worse, or lead away from its cause.
OPPOSITE_TROUBLES = {
    "healthy": set(),
    "underfitted": {"overfitting", "divergence"},
    "overfitted": {"underfitting"},
    "diverged": {"overfitting", "underfitting"},
    "dead units": {"overfitting"},
    "shifted": {"overfitting", "underfitting"},
}


def classify_outcome(run, findings):
    """Return one of `OUTCOMES`. The first finding decides, unless any is opposite."""
    troubles = [finding.trouble for finding in findings]
    if OPPOSITE_TROUBLES[run.state].intersection(troubles):
        return "opposite"
    trouble = troubles[0] if troubles else None
    expected_trouble = EXPECTED_TROUBLES[run.state] if run.is_decidable else "inconclusive"
    if trouble == expected_trouble:
        names_column = not run.shifted_column or run.shifted_column in findings[0].evidence
        return "right" if names_column else "missed"
    if trouble is None:
        return "missed"
    return "inconclusive" if trouble == "inconclusive" else "wrong"


def measure_tables(tables):
    """Print the outcomes of all runs on `tables`, and then each run that was not right."""
    counts = defaultdict(Counter)
    failures = []
    for variant, (table_name, table) in enumerate(tables.items()):
        for run in create_runs(table, variant):
            findings = glassnet.inspect(*run.arguments).diagnosis()
            outcome = classify_outcome(run, findings)
            state = run.state if run.is_decidable else "undecidable"
            for group in (state, run.interface, f"{run.rows} rows", "all"):
                counts[group][outcome] += 1
            if outcome != "right":
                troubles = ", ".join(finding.trouble for finding in findings) or "none"
                failures.append((table_name, state, run.interface, run.rows, outcome, troubles))

    print_header("runs", "count", *OUTCOMES, "right, %")
    for group in (*STATES, "undecidable", *INTERFACES, "training rows", "new rows", "all"):
        outcome_counts = [counts[group][outcome] for outcome in OUTCOMES]
        run_count = sum(outcome_counts)
        print_row(group, run_count, *outcome_counts, 100 * counts[group]["right"] / run_count)
    print()
    print_header("table", "state", "interface", "rows", "outcome", "findings")
    for failure in failures:
        print_row(*failure)


def main():
    for group_name, tables in TABLE_GROUPS.items():
        print(f"\n### {group_name} tables\n")
        measure_tables(tables)
