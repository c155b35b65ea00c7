"""Long computations in blocks: sized for the cache, spread over the cores, with a progress bar."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from typing import Any

import joblib
import numpy as np
from threadpoolctl import LibController, ThreadpoolController
from tqdm import tqdm

# With NumPy's default shape, tuple[Any, ...], mypy takes six times as long.
type Array = np.ndarray[Any, np.dtype[Any]]
type Index = slice | Array

CACHE = 2**17  # numbers that a core's own cache holds
BLOCK = 2 * CACHE  # in smaller blocks, threads mostly wait for the interpreter
BLOCKS_PER_TASK = 4  # so that a thread's work outweighs its start
SLOW = 3e8  # operations on array elements that take a few seconds


def chunks(length: int, height: int, least: int = 256) -> list[slice]:
    """Cut an axis so that a block of the given height stays in or near the cache."""
    width = max(BLOCK // max(height, 1), least)
    return [slice(start, min(start + width, length)) for start in range(0, length, width)]


@cache
def _blas_libraries() -> list[LibController]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


class _BlasLimit:
    """BLAS's thread count belongs to the process: the first fit sets it, and the last resets it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._before: list[int] = []

    @contextmanager
    def held(self) -> Iterator[int]:
        """BLAS threads cost more than they save on many small products and solves.

        It yields the number of threads that the user allows.
        """
        libraries = _blas_libraries()
        with self._lock:
            if not self._holders:
                self._before = [library.get_num_threads() for library in libraries]
                for library in libraries:
                    library.set_num_threads(1)
            self._holders += 1
        try:
            yield min([_cores(), *self._before])
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    for library, count in zip(libraries, self._before, strict=True):
                        library.set_num_threads(count)


_cores = cache(joblib.cpu_count)
one_blas_thread = _BlasLimit().held


def in_parallel[Item, Result](
    work: Callable[[Sequence[Item]], Result],
    blocks: Sequence[Item],
    per_task: int = BLOCKS_PER_TASK,
) -> Iterator[Result]:
    """Apply `work` to runs of blocks on all cores, in order.

    The runs do not depend on the number of cores, so neither do sums of the results.
    """
    if len(blocks) <= per_task:
        yield work(blocks)
        return
    count = math.ceil(len(blocks) / per_task)
    count = min(count + count % 2, len(blocks))  # an even number of even runs keeps two cores busy
    ends = [run * len(blocks) // count for run in range(count + 1)]
    runs = [blocks[start:stop] for start, stop in pairwise(ends)]
    with one_blas_thread() as threads, ThreadPoolExecutor(threads) as pool:
        yield from progress(pool.map(work, runs), "block", total=len(runs))


def sum_in_parallel[Item](
    work: Callable[[Sequence[Item]], Sequence[Array]], blocks: Sequence[Item]
) -> list[Array]:
    """The totals of the arrays that `work` returns for each run of blocks."""
    results = in_parallel(work, blocks)
    totals = list(next(results))
    for result in results:
        totals = [total + part for total, part in zip(totals, result, strict=True)]
    return totals


def sum_over_chunks(
    of_chunk: Callable[[slice], Sequence[Array]], length: int, height: int, least: int = 256
) -> list[Array]:
    """The totals of the arrays that `of_chunk` returns for each chunk of an axis."""

    def work(parts: Sequence[slice]) -> list[Array]:
        by_chunk = [of_chunk(part) for part in parts]
        totals: list[Any] = [sum(terms) for terms in zip(*by_chunk, strict=True)]
        return totals

    return sum_in_parallel(work, chunks(length, height, least))


def progress[Item](
    items: Iterable[Item], unit: str, *, operations: float = 0, total: int | None = None
) -> Iterable[Item]:
    """Show a bar: at once if `operations` says the work is slow, and else after two seconds."""
    delay = 0 if operations > SLOW else 2
    return tqdm(items, total=total, unit=unit, delay=delay, leave=False)
