"""Lower a whole detector, from uint8 frames to flags, to one `jax.export` artifact."""

import dataclasses
import functools
import numbers
from collections.abc import Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Shaped, UInt8
from PIL import Image

from debias_vae.config import parse_names, require_choice
from debias_vae.data import pixel_encoding
from debias_vae.data.views import DecodeOptions, PatchView, Size, View
from debias_vae.devices import backend
from debias_vae.errors import UserError
from debias_vae.inference import predict
from debias_vae.inference.state import DetectorState
from debias_vae.maths import regions
from debias_vae.scorers.base import Views

PLATFORMS = ("cpu", "cuda", "tpu")

_RESIZE_METHODS = {Image.Resampling.BILINEAR: "linear", Image.Resampling.LANCZOS: "lanczos3"}


def _parse_frame_size(value: str | Sequence[int]) -> Size:
    items = value.split(",") if isinstance(value, str) else list(np.ravel(value))
    if len(items) != 2 or not all(
        isinstance(item, numbers.Integral) or str(item).strip().isdecimal() for item in items
    ):
        raise UserError(f"frame_size must be HEIGHT,WIDTH in pixels, not {value!r}.")
    height, width = map(int, items)
    pixel_encoding.check_size(height, width)
    return height, width


def _parse_platforms(value: str | Iterable[str]) -> list[str]:
    platforms = list(dict.fromkeys(parse_names(value)))
    for platform in platforms or [""]:
        require_choice("platforms", platform, PLATFORMS)
    return platforms


def _resize_frame(
    options: DecodeOptions, view: View, frame: UInt8[Array, "H W 3"]
) -> Shaped[Array, "1 h w 3"]:
    """Return the view that `data.decoding` computes on the host, with the same rounding."""
    black, white = options.intensity_range or (0, 255)
    x = (regions.crop_to_region(frame, options.get_region(view)) - float(black)) / (white - black)
    x, is_8_bit = x.clip(0, 1), isinstance(view, PatchView) and view.is_8_bit
    height, width = view.get_resized_shape((frame.shape[0], frame.shape[1]))

    def quantize(values: Array) -> Array:
        return jnp.floor(values + 0.5).clip(0, 255) if is_8_bit else values

    x = quantize(255 * x) if is_8_bit else x
    for shape in ((len(x), width, 3), (height, width, 3)):
        x = quantize(jax.image.resize(x, shape, _RESIZE_METHODS[view.resampling]))
    return x[None].astype(jnp.uint8) if is_8_bit else x[None].clip(0, 1)


def _build_views(options: DecodeOptions, frame: UInt8[Array, "H W 3"]) -> Views:
    square, *others = (_resize_frame(options, view, frame) for view in options.views)
    views = Views(square, jnp.array([frame.shape[:2]]))
    if not isinstance(view := options.views[-1], PatchView):
        return views
    grids = jnp.array([view.get_grid((frame.shape[0], frame.shape[1]))])
    return views._replace(frames=view.pack(others[0]), grids=grids)


def export_detector(
    state: DetectorState,
    frame_size: str | Sequence[int],
    platforms: str | Iterable[str],
    alpha: float,
) -> jax.export.Exported:
    """Lower a detector with its weights, for any batch size.

    Args:
      state: the detector's.
      frame_size: the height and width of the frames.
      platforms: some of `PLATFORMS`.
      alpha: the p-value at which a frame is flagged.

    Returns:
      A function from uint8 `[N, height, width, 3]` to a dict of `score`, `p_value`, `outlier` and
      `anomaly_map`.

    Raises:
      UserError: if an argument is invalid, or the detector's intensities do not fit in 8 bits.
    """
    size, platform_names = _parse_frame_size(frame_size), _parse_platforms(platforms)
    options = predict.get_decode_options(state)
    if (bounds := options.intensity_range) and not (bounds[0] >= 0 and 1 < bounds[1] <= 255):
        raise UserError(
            "An exported detector takes uint8 frames, which cannot hold config.intensity_range="
            f"{bounds[0]:g},{bounds[1]:g}. Convert the training images to 8 bits, and train again."
        )
    with backend.use_backend(backend.PORTABLE):
        # The copies drop the modules that a VAE has cached for this process's own backend.
        states, models = jax.tree.map(lambda x: x, (state.scorer_states, state.likelihood_models))
        state = dataclasses.replace(state, scorer_states=states, likelihood_models=models)
        params = jax.tree.map(jnp.asarray, predict.build_params(state))
        predict_fn = predict.build_predict_fn(state, num_samples=0)

        def predict_frame(frame: UInt8[Array, "H W 3"]) -> tuple[Array, Array]:
            prediction = predict_fn(params, _build_views(options, frame))
            return prediction.score[0], prediction.anomaly_map[0]

        def score_frames(frames: UInt8[Array, "N H W 3"]) -> dict[str, Array]:
            # A CPU is fastest on one frame at a time, and its memory then ignores the batch size.
            scores, maps = jax.lax.platform_dependent(
                frames,
                cpu=functools.partial(jax.lax.map, predict_frame),
                default=jax.vmap(predict_frame),
            )
            p_values = state.calibration.compute_p_values(scores)
            outputs = {"score": scores, "p_value": p_values, "outlier": p_values <= alpha}
            return outputs | {"anomaly_map": maps}

        frames = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("n"), *size, 3), jnp.uint8)
        return jax.export.export(jax.jit(score_frames), platforms=platform_names)(frames)
