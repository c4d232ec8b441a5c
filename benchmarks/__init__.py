"""Time and memory benchmarks, relative to other libraries. See docs/benchmarks.md."""
