"""Compiling takes most of a run, so the steps have processes of their own, and compile side by side."""

import multiprocessing
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any


def _attempt(step: Callable[[], Any]) -> tuple[Any, str]:
    try:
        return step(), ""
    except Exception:  # one failure must not cost the rest of a rare run
        return None, traceback.format_exc(limit=-3)


def results(steps: dict[str, Callable[[], Any]], workers: int) -> Iterator[tuple[str, Any, str]]:
    """In order, each step's name, and its result or its error."""
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        for name, (result, error) in zip(steps, pool.map(_attempt, steps.values()), strict=True):
            yield name, result, error
