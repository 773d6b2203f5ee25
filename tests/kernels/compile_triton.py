"""Compiles every Triton launch that the operators make, for real GPUs, with none present.

Run `compile_triton.py 90 [CASE ...]` without TRITON_INTERPRET. Prints JSON for each new kernel.
"""

import json
import re
import subprocess
import sys
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

import graphnn as gnn
from graphnn import messages
from graphnn.kernels import devices
from graphnn.ops.routes import limits


class StandInDriver:
    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", int(sys.argv[1]), 32)


seen = set()


def compile_instead_of_launching(kernel, grid):
    def launch(*arguments, **options):
        compiled = kernel.warmup(*arguments, grid=grid, **options)
        if compiled.hash in seen:
            return
        seen.add(compiled.hash)
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(compiled.asm["cubin"])
            file.flush()
            usage = subprocess.check_output(
                [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True
            )
        ptx = compiled.asm["ptx"]
        facts = {
            "name": f"{kernel.fn.__module__}.{kernel.fn.__name__}",
            "case": case,
            "stack": int(re.search(r"STACK:(\d+)", usage)[1]),
            "registers": int(re.search(r"REG:(\d+)", usage)[1]),
            "has_atomics": bool(re.search(r"\b(atom|red)\.", ptx)),
            "has_tensor_cores": bool(re.search(r"mma\S*\.bf16\.bf16", ptx)),
            "has_wide_loads": "ld.global.v4" in ptx,
        }
        print(json.dumps(facts))

    return launch


def user_message(src, dst, edge):
    gate = torch.nn.functional.gelu(src * dst).norm(dim=-1, keepdim=True)
    return torch.nn.functional.softplus(src - 0.5 * dst) * gate.tanh()


def run_every_operator(dtype, heads, width, degree, has_options, nodes=16):
    g = gnn.Graph(torch.randint(nodes, (2, nodes * degree)), nodes)

    def rows(count, *shape):
        return torch.ones(count, *shape, dtype=dtype, requires_grad=True)

    x, scores, scale = rows(nodes, heads, width), rows(nodes, heads), torch.ones(nodes)
    wide_edge, edge = (
        (rows(g.num_edges, heads, width), rows(g.num_edges, heads)) if has_options else (None, None)
    )
    softmax, plus = gnn.Softmax(0.5 * has_options), x if has_options else None
    gather = messages.weighted if has_options else messages.copy
    relations, share = torch.randint(3, (g.num_edges,)), torch.ones(g.num_edges)
    by_relation = (relations, share) if has_options else relations
    for out in (
        *(
            gnn.propagate(g, messages.Relational(weight), src=x.flatten(1), edge=by_relation)
            for weight in (rows(3, heads, width, width), rows(3, heads * width, 1, 1))
        ),
        gnn.propagate(
            g,
            messages.normalized,
            src=(x, scale),
            dst=scale,
            edge=rows(g.num_edges) if has_options else None,
            plus=plus,
        ),
        gnn.propagate(g, gather, "max", src=x, edge=edge),
        gnn.propagate(
            g,
            messages.AdditiveAttention(),
            softmax,
            src=(scores, x),
            dst=scores,
            edge=edge,
            plus=plus,
        ),
        gnn.propagate(
            g,
            messages.GATAttention(rows(1, heads, width), rows(1, heads, width)),
            softmax,
            src=x,
            dst=x,
            edge=edge,
        ),
        gnn.propagate(
            g,
            messages.GATv2Attention(rows(heads, width)),
            softmax,
            src=x,
            dst=x,
            edge=wide_edge,
            plus=plus,
        ),
        gnn.propagate(
            g, messages.DotAttention(), softmax, src=(x, x), dst=x, edge=wide_edge, plus=plus
        ),
        gnn.nn.Dropout()(x),
        *(
            gnn.propagate(g, user_message, reduce, src=x, dst=x)
            for reduce in (["mean", "max"] if width < 100 else [])
        ),
    ):
        out.backward(torch.ones_like(out))


CASES = {
    "plain": (torch.float32, 4, 16, 20, False),
    "odd": (torch.float32, 3, 11, 20, True),
    "plain, on another batch": (torch.float32, 4, 16, 20, False, 13),
    "half": (torch.float16, 8, 8, 4, False),
    "wide": (torch.bfloat16, 1, 1024, 20, True),
    "double": (torch.float64, 4, 64, 20, True),
}

if __name__ == "__main__":
    triton.runtime.driver.set_active(StandInDriver())
    JITFunction.__getitem__ = compile_instead_of_launching
    limits.TRACED_EDGES = limits.FEW_EDGES = 0
    devices.VERSIONS["cpu"] = "cuda"
    for case in sys.argv[2:] or CASES:
        run_every_operator(*CASES[case])
