"""Times every feature beside its peers. `python -m benchmarks --help` says how."""
