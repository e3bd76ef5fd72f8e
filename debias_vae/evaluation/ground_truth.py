"""Match ground-truth masks to outliers by their paths, and read them."""

import collections
import os
import re
import unicodedata

import numpy as np
from jaxtyping import Bool
from PIL import Image

from debias_vae import errors, storage
from debias_vae.data import output_paths, pixel_encoding
from debias_vae.data.batch import ALL_SHARDS
from debias_vae.data.decoding import decoded_image, formats
from debias_vae.data.sources import directories
from debias_vae.data.views import Size

_MASK_SUFFIX = "_mask"


def _split_path(path: str) -> tuple[str, ...]:
    """Return the components of `path`, the last one without its suffix. `a.tif#3` gives `a#3`."""
    *parents, name = unicodedata.normalize("NFC", path).replace(os.sep, "/").split("/")
    stem = os.path.splitext(name)[0] if formats.has_image_suffix(name) else name
    return (*parents, re.sub(r"\.\w+(?=#\d+$)", "", stem))


def _to_absolute(path: str) -> str:
    return str(output_paths.resolve_path(path, follow_links=False))


class MaskDirectory:
    """The masks under a directory. Each may be matched to only one outlier."""

    def __init__(self, directory: storage.PathLike) -> None:
        """List the masks.

        Args:
          directory: holds image files, at any depth.

        Raises:
          UserError: if it is not a directory.
        """
        if not isinstance(directory, (str, os.PathLike)):
            raise errors.UserError(f"masks must be a directory, not a {type(directory).__name__}.")
        self._name, root = storage.escape_path(str(directory)), _to_absolute(str(directory))
        with storage.translate_remote_errors(root):
            if directory == "" or not storage.as_path(root).is_dir():
                raise errors.UserError(f"masks={self._name} is not a directory. Check the path.")
            batches = directories.open_directory(root).iterate_batches(ALL_SHARDS)
            paths = [str(path) for batch in batches for path in batch.ids]
        self._paths_by_key = collections.defaultdict[tuple[str, ...], list[str]](list)
        self._owners = dict[str, str]()
        for path in paths:
            *parents, stem = _split_path(path.removeprefix(storage.join_path(root, "")))
            for name in {stem, stem.removesuffix(_MASK_SUFFIX)}:
                self._paths_by_key[*parents, name].append(path)

    def match_mask(self, set_name: str, image_id: str | int) -> str:
        """Find the mask whose relative path is the longest ending of an outlier's path.

        Args:
          set_name: the name of the outlier's set.
          image_id: its `id`. An index into an array serves as the stem.

        Returns:
          The mask's path.

        Raises:
          UserError: if no mask or several match, or the mask also matches another outlier.
        """
        is_path = isinstance(image_id, str)
        owner = _to_absolute(str(image_id)) if is_path else f"image {image_id} of {set_name}"
        parts = _split_path(owner) if is_path else (str(image_id),)
        candidates = (
            [path for path in self._paths_by_key.get(parts[start:], ()) if path != owner]
            for start in range(len(parts))
        )
        paths = next(filter(None, candidates), [])
        if not paths:
            message = (
                f"masks={self._name} has no mask for {owner}. Add {parts[-1]}.png or "
                f"{parts[-1]}{_MASK_SUFFIX}.png there, under the outlier's relative path."
            )
        elif len(paths) > 1:
            message = f"The masks {' and '.join(paths)} match the same outlier, {owner}. Keep one."
        elif self._owners.setdefault(paths[0], owner) != owner:
            message = (
                f"The mask {paths[0]} matches both {self._owners[paths[0]]} and {owner}. "
                f"Give masks={self._name} the outliers' subdirectories, with a mask for each."
            )
        else:
            return paths[0]
        raise errors.UserError(storage.escape_path(message))


def _binarize_image(image: decoded_image.DecodedImage) -> Bool[np.ndarray, "H W"]:
    """Return the pixels above half of white or, in an image of small labels, above zero."""
    values = decoded_image.apply_exif_orientation(image.values, image.orientation)
    white, has_alpha = (
        pixel_encoding.get_white_level(values, image.encoding),
        values.shape[2] in (2, 4),
    )
    if has_alpha and np.ptp(values[..., -1]):  # painted on a transparent layer
        levels = values[..., -1]
    else:
        levels = values[..., : values.shape[2] - has_alpha].max(2)
        levels = white - levels.astype(np.float32) if image.encoding.inverted else levels
    return levels > (white / 2 if levels.max() > white / 2 else 0)


def read_mask(path: str, size: Size) -> Bool[np.ndarray, "H W"]:
    """Read a ground-truth mask.

    Args:
      path: an image file.
      size: the height and width of the outlier's upright frame.

    Returns:
      Whether each pixel of the frame is anomalous. A mask at another scale is resized.

    Raises:
      UserError: if the file cannot be read, or has another aspect ratio than the frame.
    """
    name = storage.escape_path(path)
    try:
        with storage.open_buffered(path) as file:
            mask = _binarize_image(formats.read_image(file))
    except Exception as error:  # decoders raise all kinds on damaged files
        reason = errors.summarize_error(error)
        raise errors.UserError(f"The mask {name} cannot be read: {reason}") from error
    if mask.shape == size:
        return mask
    (height, width), (mask_height, mask_width) = size, mask.shape
    # Rounding each side of the smaller image by a pixel explains at most this difference.
    if abs(height * mask_width - width * mask_height) > max(sum(size), sum(mask.shape)):
        raise errors.UserError(
            f"The mask {name} is {mask_width}×{mask_height} pixels, but its outlier is "
            f"{width}×{height} when upright. Give both the same aspect ratio."
        )
    return np.asarray(Image.fromarray(mask).resize((width, height), Image.Resampling.NEAREST))
