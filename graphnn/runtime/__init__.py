"""What graphs and kernels both stand on: torch's modes, memory, and the CPU compiler."""
