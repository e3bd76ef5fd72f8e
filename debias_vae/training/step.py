"""The per-device training and validation steps: pure functions that run under `jax.pmap`.

All randomness derives from the seed and the step, and is sampled for the global batch before each
device takes its shard. A run therefore resumes exactly, and is independent of the device count.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from debias_vae.models.network import Network, Variables, init_variables

DEVICE_AXIS = "devices"


class TrainState(NamedTuple):
    """A model's variables and optimizer state. Checkpoints depend on the field order."""

    variables: Variables
    optimizer_state: optax.OptState


class Corruption(NamedTuple):
    """The regularization that restricts a background model to low-level image statistics.

    Attributes:
      mutation_rate: the probability that an input value is replaced by uniform noise.
      l2_weight: the coefficient of the kernels' squared norm in the loss.
    """

    mutation_rate: float = 0.0
    l2_weight: float = 0.0


NO_CORRUPTION = Corruption()


def init_train_state(
    model: Network, optimizer: optax.GradientTransformation, seed: Int[Array, ""]
) -> TrainState:
    """Initialize a model and its optimizer.

    Args:
      model: the Flax module.
      optimizer: the gradient transformation.
      seed: the random seed of the weights.

    Returns:
      The state at step 0.
    """
    variables = init_variables(jax.random.key(seed), model)
    return TrainState(variables, optimizer.init(variables["params"]))


def mutate_pixels(
    key: PRNGKeyArray, x: Float[ArrayLike, "*pixels"], rate: float
) -> Float[Array, "*pixels"]:
    """Replace values by uniform noise in [0, 1), independently (Ren et al., 2019).

    Args:
      key: a random key.
      x: the pixel values.
      rate: the probability of replacing each value.

    Returns:
      The mutated values.
    """
    uniform = jax.random.uniform(key, jnp.shape(x))
    return jnp.where(uniform < rate, uniform / rate, x)


def _get_device_shard(global_batch: Array) -> Array:
    """Return this device's slice of the leading axis."""
    size = len(global_batch) // jax.lax.axis_size(DEVICE_AXIS)
    return jax.lax.dynamic_slice_in_dim(global_batch, jax.lax.axis_index(DEVICE_AXIS) * size, size)


def train_step(
    key: PRNGKeyArray,
    model: Network,
    optimizer: optax.GradientTransformation,
    corruption: Corruption,
    state: TrainState,
    batch: Float[Array, "B S S C"],
) -> tuple[TrainState, Float[Array, ""]]:
    """Apply one gradient update.

    Args:
      key: the step's random key, which is the same on all devices.
      model: the Flax module.
      optimizer: the gradient transformation.
      corruption: the input noise and weight penalty.
      state: the state before the update.
      batch: the global batch, of which this device computes one shard.

    Returns:
      The new state, and the global batch's mean loss without the penalty.
    """
    input_key, mutation_key = jax.random.split(key)
    random_inputs = model.sample_random_inputs(input_key, len(batch))
    if corruption.mutation_rate:
        batch = mutate_pixels(mutation_key, batch, corruption.mutation_rate)

    def compute_objective(params: optax.Params) -> tuple[Array, tuple[Array, Any]]:
        variables = {**state.variables, "params": params}
        log_probs, batch_stats = model.apply(
            variables,
            _get_device_shard(batch),
            _get_device_shard(random_inputs),
            train=True,
            mutable="batch_stats",
        )
        loss = objective = -log_probs.mean()
        if corruption.l2_weight:
            kernels = (leaf for leaf in jax.tree.leaves(params) if leaf.ndim > 1)
            objective += corruption.l2_weight * sum(jnp.sum(kernel**2) for kernel in kernels)
        return objective, (loss, batch_stats)

    params = state.variables["params"]
    gradients, (loss, batch_stats) = jax.grad(compute_objective, has_aux=True)(params)
    if model.axis_name:
        gradients, loss = jax.lax.pmean((gradients, loss), DEVICE_AXIS)
    updates, optimizer_state = optimizer.update(gradients, state.optimizer_state)
    return TrainState(
        {"params": optax.apply_updates(params, updates), **batch_stats}, optimizer_state
    ), loss


def train_steps(
    model: Network,
    optimizer: optax.GradientTransformation,
    corruption: Corruption,
    images: Float[Array, "N S S C"],
    first_step: Int[Array, ""],
    step_count: Int[Array, ""],
    seed: Int[Array, ""],
    state: TrainState,
    batch_indices: Int[Array, "max_steps B"],
) -> tuple[TrainState, Float[Array, " max_steps"]]:
    """Apply consecutive gradient updates in one compiled loop.

    Args:
      model: the Flax module.
      optimizer: the gradient transformation.
      corruption: the input noise and weight penalty.
      images: the whole training split.
      first_step: the number of steps already taken.
      step_count: the number of steps to take, at most `len(batch_indices)`.
      seed: the member's random seed.
      state: the state at `first_step`.
      batch_indices: the indices into `images` of each step's global batch.

    Returns:
      The new state, and each step's loss, padded with zeros after `step_count`.
    """

    def run_step(i: Array, carry: tuple[TrainState, Array]) -> tuple[TrainState, Array]:
        state, losses = carry
        key = jax.random.fold_in(jax.random.key(seed), first_step + i)
        state, loss = train_step(key, model, optimizer, corruption, state, images[batch_indices[i]])
        return state, losses.at[i].set(loss)

    return jax.lax.fori_loop(0, step_count, run_step, (state, jnp.zeros(len(batch_indices))))


def compute_validation_loss(
    model: Network, images: Float[Array, "N S S C"], variables: Variables
) -> Float[Array, ""]:
    """Compute the mean loss with a fixed random key, so that checkpoints are comparable.

    Args:
      model: the Flax module.
      images: all validation images, of which this device computes one shard.
      variables: the model's variables.

    Returns:
      The mean negative log-probability over `images`.
    """
    count, device_count = len(images), jax.lax.axis_size(DEVICE_AXIS)
    batch_size = min(model.inference_batch_size, -(-count // device_count))
    indices = jnp.arange(-(-count // (device_count * batch_size)) * device_count * batch_size)
    random_inputs = model.sample_random_inputs(jax.random.key(0), count)

    def sum_log_probs(indices: Array) -> Array:
        log_probs: Any = model.apply(
            variables, images[indices % count], random_inputs[indices % count]
        )
        return log_probs.sum(where=indices < count)  # the other indices are padding

    sums = jax.lax.map(sum_log_probs, _get_device_shard(indices).reshape(-1, batch_size))
    return -jax.lax.psum(sums.sum(), DEVICE_AXIS) / count
