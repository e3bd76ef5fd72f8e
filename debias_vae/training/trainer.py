"""The pmapped training functions. The images stay on the devices, and one call runs many steps."""

import functools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from debias_vae.config import Config
from debias_vae.devices import backend
from debias_vae.errors import UserError
from debias_vae.models import network
from debias_vae.training import optimizers, step


def validate_batch_size(config: Config) -> None:
    """Check that the global batch can be sharded evenly.

    Args:
      config: provides `batch_size`.

    Raises:
      UserError: if the device count does not divide `config.batch_size`.
    """
    device_count = jax.device_count()
    if config.batch_size % device_count:
        next_multiple = math.ceil(config.batch_size / device_count) * device_count
        raise UserError(
            f"config.batch_size={config.batch_size} must be divisible by the device count, "
            f"{device_count}. Use --config.batch_size={next_multiple}."
        )


@functools.lru_cache(maxsize=64)
def _shuffle_epoch(seed: int, epoch: int, image_count: int) -> Int[np.ndarray, " N"]:
    """Return the permutation of the image indices for `epoch`."""
    return np.random.default_rng([seed, epoch]).permutation(image_count).astype(np.int32)


def sample_batch_indices(
    seed: int, first_step: int, step_count: int, batch_size: int, image_count: int
) -> Int[np.ndarray, "step_count B"]:
    """Sample batches from a concatenation of shuffled epochs, so that every batch is full.

    Args:
      seed: the random seed of the shuffles.
      first_step: the number of steps already taken.
      step_count: the number of batches to return.
      batch_size: the global batch size.
      image_count: the size of the training split.

    Returns:
      The image indices of each batch, which depend only on the seed and the step.
    """
    start, size = first_step * batch_size, step_count * batch_size
    epochs = range(start // image_count, math.ceil((start + size) / image_count))
    indices = np.concatenate([_shuffle_epoch(seed, epoch, image_count) for epoch in epochs])
    return indices[start % image_count :][:size].reshape(step_count, batch_size)


def _add_device_axis[Tree](tree: Tree) -> Tree:
    """Return host arrays broadcast along a new leading axis, with one entry per local device."""
    device_count = jax.local_device_count()
    return jax.tree.map(lambda leaf: np.broadcast_to(leaf, (device_count, *np.shape(leaf))), tree)


def replicate[Tree](tree: Tree) -> Tree:
    """Copy a pytree to each local device.

    Args:
      tree: a pytree of host arrays.

    Returns:
      The pytree with a leading device axis.
    """
    return jax.pmap(lambda tree: tree)(_add_device_axis(tree))


def unreplicate(tree: Any) -> Any:
    """Copy the first local device's replica of a pytree to the host.

    Args:
      tree: a pytree with a leading device axis.

    Returns:
      NumPy arrays without that axis. They share no memory with `tree`, which may be donated.
    """
    return jax.tree.map(lambda leaf: np.array(leaf.addressable_data(0))[0], tree)


class _CompiledPmap:
    """`jax.pmap` compiled with the backend's XLA options, for arguments of fixed shapes."""

    def __init__(self, function: Callable[..., Any], in_axes: Any, **pmap_options: Any) -> None:
        self._mapped: Any = jax.pmap(function, step.DEVICE_AXIS, in_axes=in_axes, **pmap_options)
        self._compiled: Future[Callable[..., Any]] | None = None

    def start_compilation(self, *arguments: Any) -> None:
        """Compile for `arguments` in a background thread, since a compilation uses one core."""
        # A function compiled ahead of time accepts only single-host arrays.
        if self._compiled is None and jax.process_count() == 1:
            options, pool = dict(backend.get_backend().training_options), ThreadPoolExecutor(1)
            self._compiled = pool.submit(self._mapped.lower(*arguments).compile, options)
            pool.shutdown(wait=False)

    def __call__(self, *arguments: Any) -> Any:
        self.start_compilation(*arguments)
        return (self._compiled.result() if self._compiled else self._mapped)(*arguments)


def _train_members(
    train_steps: Callable[..., Any],
    seeds: Int[np.ndarray, " members"],
    state: step.TrainState,
    images: Float[Array, "N S S C"],
    call_inputs: tuple[Array, Array, Array, Array],
) -> tuple[step.TrainState, Array, Array]:
    """Return every member's new state and losses, and the host flags OR-ed over all devices."""
    first_step, step_count, batch_indices, host_flags = call_inputs
    train_member = functools.partial(train_steps, images, first_step, step_count)
    state, losses = backend.get_backend().map_batch(train_member)(seeds, state, batch_indices)
    return state, losses, jax.lax.pmax(host_flags, step.DEVICE_AXIS)


def _validate_members(
    model: network.Network, variables: network.Variables, images: Float[Array, "V S S C"]
) -> Float[Array, " members"]:
    """Return each member's validation loss."""

    def validate_member(variables: network.Variables) -> Array:
        return step.compute_validation_loss(
            model, images, network.precompute_kernels(model, variables)
        )

    return jax.lax.map(validate_member, variables)


class Trainer:
    """The compiled functions and device-resident images that train one model per seed together.

    A replicated state is a `step.TrainState` whose leaves have leading axes `[devices, members]`.

    Args:
      model: the Flax module.
      config: the optimizer, schedule and batch size.
      seeds: one random seed per member.
      train_images: the preprocessed training split.
      validation_images: the preprocessed validation images.
      corruption: input noise and weight penalty, for a background model.

    Raises:
      UserError: if the device count does not divide `config.batch_size`.
    """

    def __init__(
        self,
        model: network.Network,
        config: Config,
        seeds: Sequence[int],
        train_images: Float[np.ndarray, "N S S C"],
        validation_images: Float[np.ndarray, "V S S C"],
        corruption: step.Corruption = step.NO_CORRUPTION,
    ) -> None:
        validate_batch_size(config)
        self._config, self._seeds, self._size = config, np.array(seeds, np.int32), len(train_images)
        self.total_steps = config.get_step_count(len(train_images))
        self.steps_per_call = backend.get_backend().steps_per_call
        # The images have no device axis, because pmap would copy a mapped argument in every call.
        mesh = jax.sharding.Mesh(np.array(jax.local_devices()), (step.DEVICE_AXIS,))
        replicated = jax.NamedSharding(mesh, jax.sharding.PartitionSpec())
        self._training, self._validation = jax.device_put(
            (train_images, validation_images), replicated
        )
        self._model = model.clone(axis_name=step.DEVICE_AXIS if jax.device_count() > 1 else None)
        self._optimizer = optimizers.build_optimizer(config, self.total_steps)
        # These must not reference `self`, or JAX's caches would keep the images on the devices.
        train_steps = functools.partial(step.train_steps, self._model, self._optimizer, corruption)
        self._train_fn = _CompiledPmap(
            functools.partial(_train_members, train_steps, self._seeds),
            (0, None, 0),
            donate_argnums=0,
        )
        self._validate_fn = _CompiledPmap(
            functools.partial(_validate_members, self._model), (0, None)
        )

    def init_state(self) -> step.TrainState:
        """Return the members' state at step 0, on the host and without the device axis."""
        init_fn = backend.jit_unoptimized(
            functools.partial(step.init_train_state, self._model, self._optimizer)
        )
        members = [jax.device_get(init_fn(seed)) for seed in self._seeds]
        return jax.tree.map(lambda *leaves: np.stack(leaves), *members)

    def run_steps(
        self,
        state: step.TrainState,
        first_step: int,
        step_count: int,
        host_flags: Sequence[bool] = (),
    ) -> tuple[step.TrainState, Float[np.ndarray, "members step_count"], list[bool]]:
        """Run training steps in one device call.

        Args:
          state: the replicated state at `first_step`. Its buffers are donated.
          first_step: the number of steps already taken.
          step_count: the number of steps to run, at most `steps_per_call`.
          host_flags: this host's requests, such as to stop or to save.

        Returns:
          The new state, each step's loss, and each flag OR-ed over all hosts.
        """
        sampling = (first_step, self.steps_per_call, self._config.batch_size, self._size)
        indices = np.stack([sample_batch_indices(int(seed), *sampling) for seed in self._seeds])
        flags = np.array([False, *host_flags], np.int32)  # padded, so that it is never empty
        call_inputs = (np.int32(first_step), np.int32(step_count), indices, flags)
        arguments = (state, self._training, _add_device_axis(call_inputs))
        self._train_fn.start_compilation(*arguments)
        self._validate_fn.start_compilation(state.variables, self._validation)
        state, *outputs = self._train_fn(*arguments)
        losses, global_flags = unreplicate(outputs)
        return state, losses[:, :step_count], [bool(flag) for flag in global_flags[1:]]

    def compute_validation_losses(self, state: step.TrainState) -> Float[np.ndarray, " members"]:
        """Evaluate the members on the validation images.

        Args:
          state: a replicated state.

        Returns:
          Each member's mean loss.
        """
        return unreplicate(self._validate_fn(state.variables, self._validation))
