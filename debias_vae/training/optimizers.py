"""Adam, its learning rate schedule, and an extra update that speeds up a categorical decoder."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from debias_vae.config import Config
from debias_vae.maths.visible.categorical import LEVELS

_ADAM_EPSILON = 1e-7  # Keras's default, which the paper's models use
_POLYNOMIAL_DEGREES = np.arange(1, 9)


def build_schedule(config: Config, total_steps: int) -> optax.Schedule:
    """Build a linear warmup followed by a cosine decay or a constant learning rate.

    Args:
      config: provides `learning_rate`, `warmup_steps` and `cosine_decay`.
      total_steps: the length of the run. The warmup takes at most half of it.

    Returns:
      A function from the step to the learning rate.
    """
    warmup_steps = min(config.warmup_steps, total_steps // 2)
    final_rate = 0.0 if config.cosine_decay else config.learning_rate
    return optax.warmup_cosine_decay_schedule(
        0.0, config.learning_rate, warmup_steps, total_steps, final_rate
    )


def _add_level_smoothing(
    adam: optax.GradientTransformation, scale: float
) -> optax.GradientTransformation:
    """Return `adam` plus a second Adam that updates the decoder's head in a polynomial basis."""
    # Adam alone learns each of the 256 levels independently, and needs tens of thousands of steps
    # to make distant levels unlikely. This changes the optimization, and not the model.
    polynomials = np.polynomial.legendre.legvander(
        np.linspace(-1, 1, LEVELS), _POLYNOMIAL_DEGREES[-1]
    )
    basis = (scale * polynomials[:, _POLYNOMIAL_DEGREES] / _POLYNOMIAL_DEGREES).astype(np.float32)

    def project_head(tree: Any) -> Any:
        def project_leaf(leaf: Array) -> Float[Array, "rows degrees inputs"]:
            return jnp.matmul(
                basis.T, leaf.reshape(-1, LEVELS, leaf.shape[-1] if leaf.ndim > 1 else 1)
            )

        return jax.tree.map(project_leaf, tree["decoder_head"])

    def update_fn(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        updates: Any
        updates, adam_state = adam.update(gradients, state[0])
        basis_updates, basis_state = adam.update(project_head(gradients), state[1])
        head_updates = jax.tree.map(
            lambda a, b: a + (basis @ b).reshape(a.shape), updates["decoder_head"], basis_updates
        )
        return {**updates, "decoder_head": head_updates}, (adam_state, basis_state)

    return optax.GradientTransformation(
        lambda params: (adam.init(params), adam.init(project_head(params))), update_fn
    )


def build_optimizer(config: Config, total_steps: int) -> optax.GradientTransformation:
    """Build the optimizer of a run.

    Args:
      config: provides the schedule, `visible` and `categorical_smoothing`.
      total_steps: the length of the run.

    Returns:
      Adam, with level smoothing if the decoder is categorical.
    """
    adam = optax.adam(build_schedule(config, total_steps), eps=_ADAM_EPSILON)
    smoothing = config.categorical_smoothing * (config.visible == "categorical")
    return _add_level_smoothing(adam, smoothing) if smoothing else adam
