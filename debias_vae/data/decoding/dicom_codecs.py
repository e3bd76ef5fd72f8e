"""A pydicom decoder plugin for the JPEG family, through imagecodecs.

pydicom has no decoder of its own for these transfer syntaxes, and the one plugin that covers them
all, pylibjpeg-libjpeg, is under the GPL. The names here follow pydicom's plugin interface.
"""

import functools

import imagecodecs
from pydicom import uid
from pydicom.pixels.decoders.base import Decoder, DecodeRunner

_SYNTAXES = (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes)


def is_available(transfer_syntax: str) -> bool:
    """Check whether this plugin decodes a transfer syntax.

    Args:
      transfer_syntax: The UID of the transfer syntax.

    Returns:
      Whether it is JPEG, JPEG-LS or JPEG 2000.
    """
    return transfer_syntax in _SYNTAXES


def decode_frame(data: bytes, runner: DecodeRunner) -> bytes:
    """Decode one frame, leaving the conversion from YCbCr and the sign to pydicom.

    Args:
      data: The frame's codestream.
      runner: The decoding options, which are updated to describe the result.

    Returns:
      The samples, interleaved by pixel.
    """
    if runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        values = imagecodecs.jpegls_decode(data)
        if values.shape == (runner.samples_per_pixel, runner.rows, runner.columns):
            values = values.transpose(1, 2, 0)
    elif runner.transfer_syntax in uid.JPEG2000TransferSyntaxes:
        values = imagecodecs.jpeg2k_decode(data, planar=False)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):  # undone by the codec
            runner.set_option("photometric_interpretation", "RGB")
    else:  # equal color spaces turn libjpeg's conversion off
        color_space = "RGB" if runner.samples_per_pixel == 3 else None
        values = imagecodecs.jpeg_decode(data, colorspace=color_space, outcolorspace=color_space)
    runner.set_option("planar_configuration", 0)
    runner.set_option("bits_allocated", 8 * values.itemsize)
    return values.tobytes()


@functools.cache
def build_decoder(transfer_syntax: uid.UID) -> Decoder:
    """Build a decoder that uses this plugin, leaving pydicom's global decoders unchanged.

    Args:
      transfer_syntax: A transfer syntax for which `is_available` is true.

    Returns:
      The decoder.
    """
    decoder = Decoder(transfer_syntax)
    decoder.add_plugin("imagecodecs", (__name__, "decode_frame"))
    return decoder
