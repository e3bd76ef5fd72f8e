"""TIFF, through tifffile, which gives the samples as they are stored."""

from collections.abc import Callable
from typing import IO

import numpy as np
from jaxtyping import Shaped
from PIL import Image

from debias_vae.data import pixel_encoding
from debias_vae.data.decoding import tiff_layout
from debias_vae.data.decoding.decoded_image import DecodedImage, FrameReader, parse_orientation
from debias_vae.data.decoding.tiff_layout import Page
from debias_vae.errors import UserError

_MAX_SAMPLES_PER_PIXEL = 8


def _read_samples(
    plane: tiff_layout.Plane, read_page: Callable[[Page], np.ndarray]
) -> Shaped[np.ndarray, "H W samples"]:
    page, index = plane
    separate, depth, height, width, contiguous = shape = page.keyframe.shaped
    pixel_encoding.check_size(height * depth, width)
    if (sample_count := separate * contiguous) > _MAX_SAMPLES_PER_PIXEL:
        raise UserError(f"The TIFF has {sample_count} bands. Export three as RGB.")
    if index < depth:
        values = read_page(page).reshape(shape)[:, index]
    else:  # the plane follows the page's data, with no header of its own
        tiff = page.parent
        tiff.filehandle.seek(page.dataoffsets[0] + index * page.nbytes)
        dtype = np.dtype(page.dtype).newbyteorder(tiff.byteorder)
        values = tiff.filehandle.read_array(dtype, page.size).reshape(shape)[:, 0]
    return np.moveaxis(values, 0, 2).reshape(height, width, sample_count)


def _interpret_samples(page: Page, values: Shaped[np.ndarray, "H W samples"]) -> DecodedImage:
    photometric = page.photometric.name
    if photometric == "PALETTE":
        table = page.colormap.T
        return DecodedImage(
            table[values[..., 0].astype(int)],
            pixel_encoding.PixelEncoding(255 * (table.max() < 256)),
        )
    if photometric == "SEPARATED":
        cmyk = values[..., :4] >> (8 * values.itemsize - 8)
        return DecodedImage(cmyk.astype(np.uint8), cmyk=True)
    if photometric == "CIELAB" or (photometric == "YCBCR" and "JPEG" not in page.compression.name):
        mode, size = "LAB" if photometric == "CIELAB" else "YCbCr", values.shape[1::-1]
        samples = values[..., :3].astype(np.uint8, casting="safe").tobytes()
        return DecodedImage(np.asarray(Image.frombytes(mode, size, samples).convert("RGB")))
    if photometric not in ("MINISBLACK", "MINISWHITE", "RGB", "YCBCR"):
        raise UserError(f"TIFF photometric {photometric} is unsupported. Export it as RGB.")
    extra = page.extrasamples[0].name if page.extrasamples else ""
    gray = photometric.startswith("MINIS")
    # Three unnamed samples are how writers that were not told otherwise store RGB.
    colors = 1 if gray and (values.shape[2] < 3 or "ALPHA" in extra) else 3
    alpha = "ALPHA" in extra or (not extra and values.shape[2] == 4)
    bits = int(np.max(page.bitspersample))
    declared = bits <= 16 and values.dtype.kind != "f"
    encoding = pixel_encoding.PixelEncoding(
        (2**bits - 1) * declared, photometric == "MINISWHITE", extra == "ASSOCALPHA"
    )
    return DecodedImage(values[..., : colors + alpha], encoding)


def _read_frame(frame: tiff_layout.Frame, read_page: Callable[[Page], np.ndarray]) -> DecodedImage:
    """Return a single plane, or the channels of a composite summed in their colors."""
    page, channel_count = frame.planes[0].page.keyframe, len(frame.planes)
    if channel_count > tiff_layout.MAX_CHANNEL_COUNT:
        raise UserError(f"The TIFF has {channel_count} channels. Export the relevant ones as RGB.")
    samples = [_read_samples(plane, read_page) for plane in frame.planes]
    if channel_count == 1:
        decoded = _interpret_samples(page, samples[0])
    else:
        # Scaled so that no sum can overflow, which leaves red, green and blue as they are.
        weights = frame.colors / max(frame.colors.sum(0).max(), 1)
        decoded = DecodedImage((np.dstack(samples) @ weights).astype(samples[0].dtype))
    orientation = parse_orientation(page.tags.valueof("Orientation"))
    return decoded._replace(orientation=orientation, profile=page.iccprofile)


def open_tiff(file: IO[bytes]) -> FrameReader:
    """Open the frames of a TIFF. Previews and pyramid levels are not frames.

    Args:
      file: The open file.

    Returns:
      A reader of the frames. A truncated file has one more frame, which raises a `UserError`.
    """
    import tifffile

    # With these flags, tifffile would open the file's siblings.
    tiff = tifffile.TiffFile(file, is_ome=False, is_mmstack=False, is_ndtiff=False)
    frames = tiff_layout.list_frames(tiff)
    decoded_pages: dict[int, np.ndarray] = {}  # the last volume, which all of its slices need

    def read_page(page: Page) -> np.ndarray:
        if page.keyframe.imagedepth == 1:
            return page.asarray(maxworkers=1)
        if page.offset not in decoded_pages:
            decoded_pages.clear()
            decoded_pages[page.offset] = page.asarray(maxworkers=1)
        return decoded_pages[page.offset]

    def read_frame(index: int) -> DecodedImage:
        if index >= len(frames):
            raise UserError(
                f"The TIFF is truncated or damaged after frame {len(frames) - 1}, and any later "
                "frames are missing. Copy or save it again."
            )
        return _read_frame(frames[index], read_page)

    return FrameReader(len(frames) + tiff_layout.is_truncated(tiff), read_frame)
