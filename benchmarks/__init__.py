"""Speed, memory and accuracy beside PyG and DGL. Run each as `python -m benchmarks.<name>`."""
