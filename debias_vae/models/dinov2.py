"""DINOv2 (Oquab et al., 2023), a vision transformer that was trained without labels.

It takes an image as a list of patches with their position embeddings, so one compiled function
serves frames of every shape.
"""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

IMAGENET_MEAN, IMAGENET_STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], "f4")
LAYER_NORM_EPSILON = 1e-6
# The parameter of the cubic convolution kernel in PyTorch's bicubic interpolation.
_CUBIC_A, _ANTIALIASED_CUBIC_A = -0.75, -0.5


def _build_layer_norm(name: str) -> nn.LayerNorm:
    return nn.LayerNorm(LAYER_NORM_EPSILON, use_fast_variance=False, name=name)


def _contract(subscripts: str, a: Array, b: Array, matmul_dtype: DTypeLike) -> Array:
    """Return the einsum of the operands rounded to `matmul_dtype`, accumulated in float32."""
    operands = a.astype(matmul_dtype), b.astype(matmul_dtype)
    return jnp.einsum(subscripts, *operands, preferred_element_type=jnp.float32)


class _Dense(nn.Module):
    features: int
    matmul_dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Float[Array, "T D"]) -> Float[Array, "T features"]:
        kernel = self.param("kernel", nn.initializers.zeros, (x.shape[1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        return _contract("td,df->tf", x, kernel, self.matmul_dtype) + bias[None]


def _attend_with_library(
    projected: Float[Array, "T 3 H d"], key_mask: Bool[Array, " T"], matmul_dtype: DTypeLike
) -> Float[Array, "T H d"]:
    queries, keys, values = projected.astype(matmul_dtype).swapaxes(0, 1)
    return jax.nn.dot_product_attention(queries, keys, values, mask=key_mask[None, None])


def _attend(
    projected: Float[Array, "T 3 H d"], key_mask: Bool[Array, " T"], matmul_dtype: DTypeLike
) -> Float[Array, "T H d"]:
    """Return the same as `_attend_with_library`, in an order that is faster on a CPU."""
    queries, keys, values = projected.transpose(1, 2, 0, 3)
    logits = _contract("hqd,hkd->hqk", queries * keys.shape[-1] ** -0.5, keys, matmul_dtype)
    logits += jnp.where(key_mask, 0.0, -1e9)[None, None]
    weights = jnp.exp(logits - logits.max(-1, keepdims=True))
    # Normalizing after the product divides far fewer numbers.
    mixed = _contract("hqk,hkd->hqd", weights, values, matmul_dtype)
    return (mixed / weights.sum(-1, keepdims=True)).swapaxes(0, 1)


class _Block(nn.Module):
    heads: int
    hidden: int
    matmul_dtype: DTypeLike
    uses_library_attention: bool

    @nn.compact
    def __call__(
        self, x: Float[Array, "T D"], patch_mask: Bool[Array, " T"]
    ) -> Float[Array, "T D"]:
        tokens, width = x.shape
        dense = functools.partial(_Dense, matmul_dtype=self.matmul_dtype)
        projected = dense(3 * width, name="qkv")(_build_layer_norm("norm1")(x))
        attend = _attend_with_library if self.uses_library_attention else _attend
        mixed = attend(projected.reshape(tokens, 3, self.heads, -1), patch_mask, self.matmul_dtype)
        attended = dense(width, name="out")(mixed.reshape(tokens, width))
        x += attended * self.param("scale1", nn.initializers.ones, (width,))[None]
        hidden = dense(self.hidden, name="fc1")(_build_layer_norm("norm2")(x))
        hidden = dense(width, name="fc2")(hidden * (1 + jax.lax.erf(hidden * 0.5**0.5)) / 2)
        return x + hidden * self.param("scale2", nn.initializers.ones, (width,))[None]


class Dinov2(nn.Module):
    """The transformer, on the patches of one image.

    It uses register tokens (Darcet et al., 2024) if the parameters include `register_tokens`.
    """

    width: int
    depth: int
    heads: int
    hidden: int
    matmul_dtype: DTypeLike = jnp.float32  # of the blocks' matrix products
    uses_library_attention: bool = False

    @nn.compact
    def __call__(
        self,
        patches: Float[Array, "T P P 3"],
        positions: Float[Array, "T D"],
        patch_mask: Bool[Array, " T"],
    ) -> list[Float[Array, "1+T D"]]:
        """Compute the tokens of every block.

        Args:
          patches: pixels in [0, 1].
          positions: the position embedding of each patch.
          patch_mask: false for padding, which has no effect on the other tokens.

        Returns:
          Each block's tokens after the final layer norm, the class token first. Register tokens
          are omitted.
        """
        standardized = (patches - IMAGENET_MEAN.reshape(1, 1, 1, 3)) / IMAGENET_STD.reshape(
            1, 1, 1, 3
        )
        x = (
            nn.Dense(self.width, name="embedding")(standardized.reshape(len(patches), -1))
            + positions
        )
        class_token = self.param("class_token", nn.initializers.zeros, (1, self.width))
        registers = self.get_variable("params", "register_tokens", class_token[:0])
        # Attention ignores token order, so the registers can precede the class token.
        x = jnp.concatenate([registers, class_token, x])
        token_mask = jnp.append(np.ones(len(registers) + 1, bool), patch_mask)
        norm, outputs = _build_layer_norm("norm"), []
        for index in range(self.depth):
            block = _Block(
                self.heads,
                self.hidden,
                self.matmul_dtype,
                self.uses_library_attention,
                name=f"block_{index}",
            )
            x = block(x, token_mask)
            outputs.append(norm(x[len(registers) :]))
        return outputs


def _evaluate_cubic_kernel(d: Array, a: float) -> Array:
    """Return Keys' cubic convolution kernel with parameter `a` at the distances `d`."""
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
    return jnp.where(d <= 1, near, jnp.where(d < 2, far, 0))


def _compute_antialiased_weights(
    indices: Int[Array, " T"], old_size: int, new_size: Int[Array, ""]
) -> Float[Array, "T old_size"]:
    """Return the weights of all source pixels for the output pixels at `indices`."""
    scale = old_size / new_size
    centers = (jnp.minimum(indices, new_size - 1)[:, None] + 0.5) * scale - 0.5
    distances = jnp.abs(np.arange(old_size)[None] - centers) / jnp.maximum(scale, 1)
    weights = _evaluate_cubic_kernel(distances, _ANTIALIASED_CUBIC_A)
    return weights / weights.sum(1, keepdims=True)


def _compute_bicubic_taps(
    indices: Int[Array, " T"], old_size: int, new_size: Int[Array, ""]
) -> tuple[Int[Array, "T 4"], Float[Array, "T 4"]]:
    """Return the source indices and weights of the output pixels at `indices`."""
    centers = (indices[:, None] + 0.5) * old_size / new_size - 0.5
    taps = jnp.floor(centers) + np.arange(-1, 3)[None]
    weights = _evaluate_cubic_kernel(jnp.abs(taps - centers), _CUBIC_A)
    return taps.astype(int).clip(0, old_size - 1), weights


def interpolate_position_embeddings(
    table: Float[Array, "S S D"],
    grid: Int[Array, " 2"],
    cells: Int[Array, " T"],
    antialias: bool = False,
) -> Float[Array, "T D"]:
    """Resample the trained position embeddings to another grid, as the publisher's model does.

    Args:
      table: the trained embeddings.
      grid: the rows and columns of patches, which may be traced.
      cells: row-major indices into that grid.
      antialias: whether to use PyTorch's antialiased kernel, as the models with registers do.

    Returns:
      The embedding of each cell. Those beyond the grid are finite and meaningless.
    """
    row_indices, column_indices = jnp.divmod(cells, grid[1])
    if antialias:
        row_weights = _compute_antialiased_weights(row_indices, len(table), grid[0])
        column_weights = _compute_antialiased_weights(column_indices, len(table), grid[1])
        return jnp.einsum("tr,tc,rcd->td", row_weights, column_weights, table)
    rows, row_weights = _compute_bicubic_taps(row_indices, len(table), grid[0])
    columns, column_weights = _compute_bicubic_taps(column_indices, len(table), grid[1])
    return sum(
        (row_weights[:, i] * column_weights[:, j])[:, None] * table[rows[:, i], columns[:, j]]
        for i, j in np.ndindex(4, 4)
    )  # type: ignore[return-value]
