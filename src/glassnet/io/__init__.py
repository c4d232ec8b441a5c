"""Table input: from files and data frames, including irregular ones, to typed columns."""
