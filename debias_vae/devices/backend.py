"""The settings that differ between a CPU and an accelerator."""

import contextlib
import contextvars
import functools
import os
import pathlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from debias_vae import errors, parallel
from debias_vae.devices.convolutions import NATIVE, Convolutions
from debias_vae.devices.cpu.convolutions import TOOM_COOK

CompilerOptions = dict[str, str | bool | int]

_DEFAULT_PATCH_COUNT = 324


class Backend(NamedTuple):
    """The performance settings of one device type.

    Attributes:
      convolutions: the implementation of the VAE's convolutions.
      inference_batch_size: the number of 32×32 images in one scoring call.
      backbone_batch_size: the number of images of the default size in one call of the backbone.
      tile_batch_size: the number of one image's tiles that are computed at once.
      matmul_dtype: the dtype of the operands of the backbone's matrix products.
      uses_library_attention: whether the backbone calls `jax.nn.dot_product_attention`.
      streams: the number of concurrent scoring calls on each device.
      steps_per_call: the number of training steps in one device call.
      map_batch: a transformation with the semantics of `jax.vmap`.
      training_options: the XLA compiler options for training.
      scoring_options: the XLA compiler options for scoring.
    """

    convolutions: Convolutions
    inference_batch_size: int
    backbone_batch_size: int
    tile_batch_size: int
    matmul_dtype: DTypeLike
    uses_library_attention: bool
    streams: int
    steps_per_call: int
    map_batch: Callable[[Callable[..., Any]], Callable[..., Any]]
    training_options: Mapping[str, Any]
    scoring_options: Mapping[str, Any]

    def get_backbone_batch_size(self, patch_count: int) -> int:
        """Bound the memory of a call of the backbone and of the search.

        Args:
          patch_count: of one image.

        Returns:
          The number of images in a call. Their memory is at most quadratic in `patch_count`.
        """
        scale = min(_DEFAULT_PATCH_COUNT / patch_count, 1) ** 2
        return max(int(scale * self.backbone_batch_size), 1)

    def map_tiles[Out](self, function: Callable[[Any], Out], tiles: Any) -> Out:
        """Apply `function` along the first axis, in memory that does not grow with that axis.

        Args:
          function: a pure function of one tile.
          tiles: an array with a row for each tile of one image.

        Returns:
          The stacked results.
        """
        if len(tiles) == 1:
            return jax.tree.map(lambda leaf: leaf[None], function(tiles[0]))
        size = self.tile_batch_size
        return jax.lax.map(function, tiles, batch_size=size if size > 1 else None)


ACCELERATOR = Backend(
    convolutions=NATIVE,
    inference_batch_size=4096,
    backbone_batch_size=64,
    tile_batch_size=8,
    matmul_dtype=jnp.bfloat16,
    uses_library_attention=True,
    streams=2,
    steps_per_call=500,
    map_batch=jax.vmap,
    training_options={},
    scoring_options={},
)
# For one program that runs on every device type, some of which lack bfloat16.
PORTABLE = ACCELERATOR._replace(matmul_dtype=jnp.float32, tile_batch_size=1)

_override: contextvars.ContextVar[Backend | None] = contextvars.ContextVar("backend", default=None)

# Reusing buffers keeps them in cache, which saves more time than overlapping operations does.
_CPU_OPTIONS: CompilerOptions = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
# A training step is mostly library calls, so higher optimization levels only add compile time.
_CPU_TRAINING_OPTIONS = _CPU_OPTIONS | {
    "xla_backend_optimization_level": 1,
    "xla_cpu_prefer_vector_width": 512,
}
# XLA does not vectorize the loops that it splits between threads, so scoring uses multiple cores
# through concurrent calls instead.
_CPU_SCORING_OPTIONS = _CPU_OPTIONS | {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}


def _map_sequentially(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the equivalent of `jax.vmap(function)` that loops over the batch."""
    return lambda *arguments: jax.lax.map(lambda row: function(*row), arguments)


@functools.cache
def _get_initial_pid() -> int:
    """Return the ID of the process that first called this function."""
    return os.getpid()


def require_not_forked() -> None:
    """Check that the process was not forked after using JAX, which would deadlock it.

    Raises:
      UserError: if it was.
    """
    if _get_initial_pid() != os.getpid():
        raise errors.UserError(
            "This process was forked after JAX was initialized, and would deadlock. Start workers "
            "with multiprocessing.get_context('spawn')."
        )


@functools.cache
def _filter_supported_options(**options: str | bool | int) -> CompilerOptions:
    """Return the `options` that this XLA version accepts and `XLA_FLAGS` does not set."""
    options = {k: v for k, v in options.items() if k not in os.environ.get("XLA_FLAGS", "")}

    def can_compile(candidates: CompilerOptions) -> bool:
        try:
            jax.jit(lambda: ()).lower().compile(dict(candidates))
        except jax.errors.JaxRuntimeError:  # any XLA version may remove an option
            return False
        return True

    if can_compile(options):
        return options
    return {name: value for name, value in options.items() if can_compile({name: value})}


def _select_cpu_matmul_dtype() -> DTypeLike:
    """Return bfloat16 if the CPU has instructions for it, which are twice as fast, or float32."""
    cpu_info = pathlib.Path("/proc/cpuinfo")
    has_bfloat16 = cpu_info.exists() and "avx512_bf16" in cpu_info.read_text()
    return jnp.bfloat16 if has_bfloat16 else jnp.float32


@functools.cache
def _detect_backend() -> Backend:
    require_not_forked()
    if jax.default_backend() != "cpu":
        return ACCELERATOR
    return Backend(
        convolutions=TOOM_COOK,
        inference_batch_size=64,
        backbone_batch_size=1,
        tile_batch_size=1,
        matmul_dtype=_select_cpu_matmul_dtype(),
        uses_library_attention=False,
        streams=max(1, min(parallel.count_usable_cores(), 16) // jax.local_device_count()),
        steps_per_call=50,
        map_batch=_map_sequentially,
        training_options=_filter_supported_options(**_CPU_TRAINING_OPTIONS),
        scoring_options=_filter_supported_options(**_CPU_SCORING_OPTIONS),
    )


def get_backend() -> Backend:
    """Return the settings for JAX's default backend, or those that `use_backend` selected."""
    return _override.get() or _detect_backend()


@contextlib.contextmanager
def use_backend(settings: Backend) -> Iterator[None]:
    """Trace functions for another device type. Other threads are not affected.

    Args:
      settings: what `get_backend` returns within the block.

    Yields:
      Nothing.
    """
    token = _override.set(settings)
    try:
        yield
    finally:
        _override.reset(token)


def jit_unoptimized(function: Callable[..., Any]) -> Callable[..., Any]:
    """Apply `jax.jit` with compiler optimizations disabled.

    Args:
      function: a function, such as an initializer, that takes longer to optimize than to run.

    Returns:
      The jitted function.
    """
    options = _filter_supported_options(
        xla_backend_optimization_level=0, xla_cpu_opt_preset="CPU_OPT_PRESET_FAST_COMPILE"
    )
    return jax.jit(function, compiler_options=options)
