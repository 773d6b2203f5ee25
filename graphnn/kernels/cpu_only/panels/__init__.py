"""`gather_sum` and `edge_dot` for few nodes and many edges, with the nodes on the last axis.

That is a sparse linear layer. On the CPU its batch is cut into panels that stay in cache while
all the edges pass. Other devices use those two operators, which are also the reference.
"""
