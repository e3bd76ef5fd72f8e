"""Input complexity (Serrà et al., 2020): the log-likelihood plus the image's compressed length."""

import io
import math

import numpy as np
from jaxtyping import Float
from PIL import Image

from debias_vae.baselines.inputs import BaselineInputs, ImageScores
from debias_vae.data.display import to_uint8

_LOSSLESS_OPTIONS: dict[str, dict[str, int]] = {
    "PNG": {"compress_level": 9},
    "JPEG2000": {"irreversible": False, "no_jp2": True},
}


def _compute_code_length(codec: str, image: Float[np.ndarray, "S S C"]) -> float:
    """Return the length of the 8-bit `image` after lossless compression by `codec`, in nats."""
    encoded = io.BytesIO()
    Image.fromarray(to_uint8(image).squeeze()).save(encoded, codec, **_LOSSLESS_OPTIONS[codec])
    return encoded.tell() * 8 * math.log(2)


def score(codec: str, inputs: BaselineInputs) -> ImageScores:
    """Compute the complexity-adjusted log-likelihood, `log p(x) + L(x)`.

    Args:
      codec: "PNG" or "JPEG2000", which defines the code length `L`.
      inputs: the images, and the model group "foreground".

    Returns:
      One score per image, in nats.
    """
    lengths = np.array([_compute_code_length(codec, image) for image in inputs.pixels])
    return inputs.log_likelihoods("foreground")[0] + lengths
