"""Sparse kernels. Each family has an operator, a CPU and a CUDA version, and a reference."""
