"""Features on grids, and in the layouts of torch.nn."""
