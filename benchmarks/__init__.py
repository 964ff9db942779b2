"""Times this library beside its Python peers and a hand-written floor. Start with `python -m benchmarks --help`."""
