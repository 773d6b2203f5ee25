"""Predict how Zachary's karate club split, from its friendships and its two leaders alone.

The data (Zachary, 1977) ships with networkx, so nothing is downloaded.
"""

import networkx
import torch

import graphnn as gnn

data = gnn.data.GraphData.from_networkx(networkx.karate_club_graph(), y="club")
members = data.graph.num_nodes
x = torch.eye(members)
is_leader = torch.zeros(members, dtype=torch.bool)
is_leader[[0, members - 1]] = True
print(f"Karate club: {data.graph}; trained on 2 members, tested on the other {members - 2}")

for network in (gnn.models.GCN, gnn.models.GAT):
    torch.manual_seed(0)
    model = network(members, 16, num_layers=2, out_channels=data.num_classes)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-3)
    for _ in range(200):
        optimizer.zero_grad()
        logits = model(x, data.graph)
        torch.nn.functional.cross_entropy(logits[is_leader], data.y[is_leader]).backward()
        optimizer.step()
    is_right = model(x, data.graph).argmax(1) == data.y
    print(f"{network.__name__}: test accuracy {is_right[~is_leader].float().mean():.0%}")
