"""Kernels for the CPU's caches. Other devices use the general operators."""
