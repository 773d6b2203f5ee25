"""The layers of torch.nn, each on the graph that it implies."""
