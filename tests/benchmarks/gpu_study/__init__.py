"""The parts of tests/benchmarks/gpu.py: the workload, the two sides, and what measures them."""
