"""Compiling takes longer than timing. So processes compile side by side, and then take turns."""

import multiprocessing
import os
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import torch

from benchmarks import stand_in

Measure = Callable[[], Any]
Case = Callable[[], Measure]
"""Prepares a measurement. It must be picklable."""


def in_turns(cases: Mapping[str, Case], seconds: float, device: str) -> Iterator[tuple[str, Any]]:
    """Each case's result as it comes, or the text of its error. None is begun after `seconds`."""
    context = multiprocessing.get_context("spawn")
    count = min(len(cases), len(os.sched_getaffinity(0)), 14)
    results, begun = context.Queue(), context.Value("i", 0)
    shared = results, begun, context.Barrier(count), context.Lock()
    arguments = [*cases.items()], time.time() + seconds, device, *shared
    workers = [context.Process(target=_work, args=arguments) for _ in range(count)]
    for worker in workers:
        worker.start()
    try:
        while any(worker.is_alive() for worker in workers) or not results.empty():
            if any(worker.exitcode for worker in workers):
                raise RuntimeError("a measuring process has died")
            if results.empty():
                time.sleep(0.05)
            else:
                yield results.get()
    finally:
        for worker in workers:
            worker.kill()


def _work(cases: list[tuple[str, Case]], deadline: float, device: str, *shared: Any) -> None:
    with ExitStack() as settings:
        if device == stand_in.NAME:  # which only shows that each case runs
            stand_in.install()
            settings.enter_context(stand_in.counting(runs_kernels=False))
            settings.enter_context(torch.compiler.set_stance("force_eager"))
        _take_turns(cases, deadline, *shared)


def _take_turns(cases: list[tuple[str, Case]], deadline: float, *shared: Any) -> None:
    results, begun, all_prepared, turn = shared
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    torch.set_num_threads(1)
    prepared = {}
    while True:
        with begun.get_lock():
            at, begun.value = begun.value, begun.value + 1
        if at >= len(cases):
            break
        name, prepare = cases[at]
        if time.time() < deadline:
            prepared[name] = _attempt(prepare)
        else:
            print(f"{name}: not run, for lack of time", flush=True)
    all_prepared.wait()
    with turn:
        for name, measure in prepared.items():
            results.put((name, measure if isinstance(measure, str) else _attempt(measure)))
    all_prepared.wait()  # a process that ends would disturb the others' timing


def _attempt(call: Callable[[], Any]) -> Any:
    try:
        return call()
    except Exception:
        return traceback.format_exc(limit=-4)
    finally:
        torch.cuda.empty_cache()
