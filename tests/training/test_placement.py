"""`device=` and `precision=`. test_cuda.py has them on a device."""

import copy

import pytest
import torch
from helpers import labelled_graph

import graphnn as gnn


@pytest.mark.parametrize("fanouts", [None, (5, 5)])
def test_bf16_reaches_the_model_and_leaves_its_weights_wide(fanouts):
    data, model, types = labelled_graph("alike"), gnn.models.GCN(4, 16, 2, 2), set()
    options = {"epochs": 30, "fanouts": fanouts, "progress": False}
    usual = gnn.fit(copy.deepcopy(model), data, **options)
    model.convs[0].register_forward_hook(
        lambda layer, given, out: types.add((layer.training, out.dtype))
    )
    report = gnn.fit(model, data, precision="bf16", **options)
    assert report.test["accuracy"] == pytest.approx(usual.test["accuracy"], abs=0.03)
    assert (True, torch.bfloat16) in types and (True, torch.float32) not in types
    assert {weight.dtype for weight in model.parameters()} == {torch.float32}
    narrow, wide = gnn.predict(model, data, precision="bf16"), gnn.predict(model, data)
    assert narrow.dtype == torch.float32
    assert 0 < (narrow - wide).abs().max() < 0.03


@pytest.mark.parametrize(
    ("dtype", "options", "message"),
    [
        (torch.float32, {"precision": "fp16"}, "bf16"),
        (torch.float64, {"precision": "bf16"}, "needs a model in float32"),
        (torch.float32, {"device": "cuda:99"}, "needs GPU 99"),
    ],
)
def test_what_cannot_be_done_is_refused(dtype, options, message):
    data, model = labelled_graph("alike", 60), gnn.models.GCN(4, 4, 2, 2).to(dtype)
    with pytest.raises(ValueError, match=message):
        gnn.fit(model, data, **options)
    gnn.fit(model, data, epochs=1, progress=False)
    with pytest.raises(ValueError, match=message):
        gnn.predict(model, data, **options)
