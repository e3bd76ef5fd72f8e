"""Shape and dtype checks for arguments that would otherwise broadcast into a wrong result."""

from typing import Any

import numpy as np
from jax.typing import ArrayLike

from debias_vae.errors import UserError

# A NumPy array on the host, or a JAX array under jit. mypy has no common type for the two.
AnyArray = Any

_MAX_CHANNELS = 4


def require_shape(is_valid: bool, name: str, expected: str, array: ArrayLike) -> None:
    """Report the outcome of a shape check.

    Args:
      is_valid: whether `array` passed the check.
      name: the argument's name in the error message.
      expected: a description of the valid shapes.
      array: the argument.

    Raises:
      UserError: if `is_valid` is false.
    """
    if not is_valid:
        raise UserError(f"{name} must have the shape {expected}, not {list(np.shape(array))}.")


def require_vector(name: str, array: ArrayLike) -> None:
    """Check that an argument is one-dimensional.

    Args:
      name: the argument's name in the error message.
      array: the argument.

    Raises:
      UserError: if the shape is not `[N]`.
    """
    require_shape(np.ndim(array) == 1, name, "[N]", array)


def require_images(name: str, images: ArrayLike, batched: bool = False) -> None:
    """Check that an argument holds channels-last float images.

    Args:
      name: the argument's name in the error message.
      images: the argument.
      batched: whether to require exactly one batch axis, rather than any number.

    Raises:
      UserError: if the shape is not `[..., H, W, C]` with at most 4 channels, or the dtype is an
        integer type.
    """
    shape, batch_axes = np.shape(images), "N" if batched else "..."
    is_valid = (len(shape) == 4 if batched else len(shape) >= 3) and shape[-1] <= _MAX_CHANNELS
    require_shape(
        is_valid,
        name,
        f"[{batch_axes}, H, W, C] with C from 1 to 4 (for grayscale, x[..., None])",
        images,
    )
    require_float_dtype(name, images)


def require_square_image(name: str, image: ArrayLike) -> None:
    """Check that an argument is one square grayscale or RGB image.

    Args:
      name: the argument's name in the error message.
      image: the argument.

    Raises:
      UserError: if the shape is neither `[S, S, 1]` nor `[S, S, 3]`.
    """
    shape = np.shape(image)
    is_valid = len(shape) == 3 and shape[0] == shape[1] and shape[2] in (1, 3)
    require_shape(is_valid, name, "[S, S, 1] or [S, S, 3] (vmap over a batch)", image)


def require_float_dtype(name: str, values: ArrayLike) -> None:
    """Check that pixel values are not integers, which would range up to 255.

    Args:
      name: the argument's name in the error message.
      values: the argument.

    Raises:
      UserError: if `values` is an array of an integer type.
    """
    if (dtype := np.dtype(getattr(values, "dtype", float))).kind in "iu":
        raise UserError(f"{name} must be floats in [0, 1], not {dtype}. Divide by 255.")


def require_matching_outputs(output_shape: tuple[int, ...], x: ArrayLike) -> None:
    """Check that a decoder has one output for each pixel value.

    Either side may have extra leading axes or, if the ranks are equal, axes of length 1.

    Args:
      output_shape: the shape of the decoder's outputs.
      x: the pixel values.

    Raises:
      UserError: if the shapes do not match, or `x` is an array of an integer type.
    """
    shape = np.shape(x)
    axis_pairs = list(zip(output_shape[::-1], shape[::-1], strict=False))
    has_same_rank = len(output_shape) == len(shape)
    if not all(a == b or (has_same_rank and 1 in (a, b)) for a, b in axis_pairs):
        raise UserError(
            f"The decoder's outputs have the shape {list(output_shape)} and x has {list(shape)}. "
            "They must be the same, apart from leading axes; reshape one of them."
        )
    require_float_dtype("x", x)
