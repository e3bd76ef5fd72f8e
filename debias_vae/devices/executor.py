"""Run pure functions of batches on the local devices, in a few fixed batch sizes."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from debias_vae import parallel
from debias_vae.devices import backend
from debias_vae.maths import trees

_PADDED_SIZES = (1, 4, 64, 1024)  # a short batch is padded to one of these, so few shapes compile


@functools.cache
def compile_function(function: Callable[..., Any], **keywords: Hashable) -> Callable[..., Any]:
    """Wrap `function` in `jax.jit`, with full float32 matrix products on every backend.

    Args:
      function: its first argument is static.
      **keywords: further static arguments.

    Returns:
      The jitted function, which is cached.
    """

    @functools.wraps(function)
    def call_in_float32(*arguments: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*arguments, **keywords)

    options = dict(backend.get_backend().scoring_options)
    return jax.jit(call_in_float32, static_argnums=0, compiler_options=options)


def get_max_concurrency() -> int:
    """Return how many concurrent calls keep every local device busy."""
    return backend.get_backend().streams * jax.local_device_count()


def map_concurrently[In, Out](function: Callable[[In], Out], items: Iterable[In]) -> Iterator[Out]:
    """Apply `function` in as many threads as keep the local devices busy.

    Args:
      function: makes device calls.
      items: its arguments, which are read only a few ahead.

    Returns:
      The results in order.
    """
    return parallel.map_ordered(function, items, get_max_concurrency())


class BatchExecutor:
    """Keeps `params` on each local device, and assigns calls to the devices round robin."""

    def __init__(self, static: Hashable, params: Any, batch_size: int) -> None:
        self._static, self._batch_size = static, batch_size
        self._replicas = itertools.cycle([jax.device_put(params, d) for d in jax.local_devices()])
        self._compile_lock = threading.Lock()
        self._compiled: set[tuple[Callable[..., Any], int]] = set()

    def _call(self, jitted: Callable[..., Any], batch_size: int, inputs: Any) -> Any:
        """Return one call's result. The first holds a lock, or every thread would compile it."""
        is_compiled = (jitted, batch_size) in self._compiled
        with contextlib.nullcontext() if is_compiled else self._compile_lock:
            result = jitted(self._static, next(self._replicas), *inputs)
            self._compiled.add((jitted, batch_size))
        return jax.device_get(result)

    def __call__(
        self, function: Callable[..., Any], *inputs: Any, batch_size: int = 0, **keywords: Hashable
    ) -> Any:
        """Compute `function(static, params, *inputs, **keywords)` for any number of rows.

        Args:
          function: a pure JAX function whose rows are independent.
          *inputs: pytrees of NumPy arrays with one row for each image.
          batch_size: the rows in one device call, in place of the executor's own.
          **keywords: static arguments.

        Returns:
          The function's result in NumPy, with one row for each image.
        """
        row_count, jitted = len(jax.tree.leaves(inputs)[0]), compile_function(function, **keywords)
        size = min([batch_size or self._batch_size, *(n for n in _PADDED_SIZES if n >= row_count)])

        def pad(array: np.ndarray) -> np.ndarray:
            widths = [(0, size - len(array)), *[(0, 0)] * (array.ndim - 1)]
            return (
                array
                if len(array) == size
                else np.pad(array, widths, "edge" if len(array) else "constant")
            )

        def run_batch(start: int) -> Any:
            batch = jax.tree.map(pad, trees.index_tree(inputs, slice(start, start + size)))
            return trees.index_tree(self._call(jitted, size, batch), slice(row_count - start))

        return trees.concatenate_trees(map_concurrently(run_batch, range(0, row_count or 1, size)))
