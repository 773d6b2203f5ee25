"""The scores that the attention kernels know, for an edge e = (j, i)."""

ADDITIVE = 0
"""leaky_relu(key[j] + query[i] + edge[e]), each [H]; the value is value[j]."""

GATV2 = 1
"""vector . leaky_relu(value[j] + query[i] + edge[e]), each [H, C]; the value is value[j]."""

DOT = 2
"""factor * query[i] . (key[j] + edge[e]), each [H, C]; the value is value[j] + edge[e]."""

MAX_HEAD_WIDTH = 1024
"""A kernel holds a whole head at once; wider heads take the unfused route."""
