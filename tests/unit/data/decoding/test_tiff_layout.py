"""Which pages of a TIFF are frames, previews, pyramid levels or channels."""

import io

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose
from PIL import Image, ImageSequence

from tests.support.image_files import encode_tiff
from tests.support.images import read_images

LEVELS = [40, 80, 120, 160, 200, 240]
STACK = np.array(LEVELS, np.uint8)[:, None, None].repeat(32, 1).repeat(48, 2)


def read_levels(images):
    """Return the 8-bit value of each uniform frame, by channel."""
    batch = read_images(images)
    assert set(batch.errors) == {""}
    return np.round(255 * batch.pixels[:, 0, 0]).squeeze().tolist()


def encode_pages(*pages, **writer_options):
    with tifffile.TiffWriter(file := io.BytesIO(), **writer_options) as writer:
        for values, options in pages:
            writer.write(values, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metadata": None, "compression": "lzw", "bigtiff": True},
        {"truncate": True, "byteorder": ">"},
        {"volumetric": True, "tile": (16, 16, 16)},
        {"imagej": True, "metadata": {"axes": "ZYX"}},
        {"imagej": True, "truncate": True, "metadata": {"axes": "TYX"}},
        {"ome": True, "metadata": {"axes": "TYX"}},
    ],
    ids=str,
)
def test_each_plane_of_a_stack_is_a_frame(options):
    assert read_levels(encode_tiff(STACK, **options)) == LEVELS
    assert read_levels(encode_tiff(STACK.astype("u2") * 257, **options)) == LEVELS


def test_pages_of_different_sizes_keep_their_order():
    pages = [STACK[0], STACK[1, ::2, ::2], STACK[2]]
    assert read_levels(encode_pages(*((page, {"metadata": None}) for page in pages))) == LEVELS[:3]


PREVIEW = STACK[5, ::4, ::4]
REDUCED = {"subfiletype": 1}


@pytest.mark.parametrize(
    "pages",
    [
        [(PREVIEW, REDUCED), (STACK[0], {})],
        [(STACK[0], {}), (PREVIEW, REDUCED)],
        [(PREVIEW, {"subifds": 1, **REDUCED}), (STACK[0], {})],
        [(STACK[0], {"subifds": 1}), (PREVIEW, REDUCED)],
        [(STACK[0], {"tile": (16, 16)}), (STACK[5, ::2, ::2], {"tile": (16, 16)}), (PREVIEW, {})],
        [(STACK[0], REDUCED), (PREVIEW, REDUCED)],
        [(STACK[0], {}), (STACK[0] > 0, {"subfiletype": 4, "photometric": "mask"})],
    ],
    ids=["first", "last", "parent", "child", "tiled pyramid", "all reduced", "mask"],
)
def test_previews_and_pyramid_levels_are_not_frames(pages):
    data = encode_pages(*pages)
    assert read_levels(data) == LEVELS[0]
    assert read_images(data).sizes.tolist() == [[32, 48]]


@pytest.mark.parametrize(
    "options", [{"imagej": True}, {"imagej": True, "truncate": True}, {"ome": True}], ids=str
)
def test_the_channels_of_a_hyperstack_are_one_frame(options):
    data = encode_tiff(STACK.reshape(3, 2, 32, 48), metadata={"axes": "TCYX"}, **options)
    assert read_levels(data) == [[40, 80, 0], [120, 160, 0], [200, 240, 0]]


def test_ome_channel_colors_and_dimension_order():
    blue, red = 0x0000FFFF, 0xFF0000FF - 2**32
    metadata = {"axes": "CZYX", "Channel": {"Color": [blue, red]}}
    data = encode_tiff(STACK.reshape(2, 3, 32, 48), ome=True, metadata=metadata)
    assert read_levels(data) == [[160, 0, 40], [200, 0, 80], [240, 0, 120]]


@pytest.mark.parametrize("has_root_uuid", [True, False])
def test_each_file_of_an_ome_set_gives_its_own_image(tmp_path, has_root_uuid):
    images = "".join(
        f'<Image ID="Image:{i}"><Pixels DimensionOrder="XYCZT" Type="uint8" SizeX="48" SizeY="32" '
        f'SizeC="2" SizeZ="1" SizeT="1"><TiffData IFD="0" PlaneCount="2">'
        f'<UUID FileName="{i}.ome.tif">urn:uuid:{i}</UUID></TiffData></Pixels></Image>'
        for i in range(3)
    )
    for index, channels in enumerate(STACK.reshape(3, 2, 32, 48)):
        uuid = f'UUID="urn:uuid:{index}"' * has_root_uuid
        xml = (
            f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" {uuid}>{images}</OME>'
        )
        data = encode_tiff(channels, description=xml, metadata=None)
        (tmp_path / f"{index}.ome.tif").write_bytes(data)
    assert read_levels(tmp_path) == [[40, 80, 0], [120, 160, 0], [200, 240, 0]]


@pytest.mark.parametrize(
    "data",
    [
        encode_pages(*((page, {"metadata": None}) for page in STACK)),
        encode_tiff(STACK),
        encode_tiff(STACK, truncate=True),
        encode_tiff(STACK, imagej=True, truncate=True, metadata={"axes": "TYX"}),
    ],
    ids=["pages", "contiguous", "one header", "ImageJ with one header"],
)
def test_a_truncated_stack_ends_with_an_error_row(data):
    actual = read_images(data[: len(data) // 2])
    assert actual.readable[0]
    assert not actual.readable[-1]


def test_a_pil_image_is_only_its_current_frame():
    with Image.open(io.BytesIO(encode_tiff(STACK))) as image:
        actual = read_images(ImageSequence.Iterator(image))
    assert_allclose(255 * actual.pixels[:, 0, 0, 0], LEVELS, atol=1e-3)


@pytest.mark.parametrize("shape", [(5, 64, 64), (5, 64, 64, 3)])
@pytest.mark.parametrize("fraction", [0.3, 0.7])
def test_a_truncated_single_ifd_stack_never_passes_on_its_first_frame(shape, fraction):
    data = encode_tiff(np.zeros(shape, np.uint8), imagej=True, truncate=True)
    actual = read_images(data[: int(fraction * len(data))])
    assert actual.readable.tolist() == [True, False]


def test_one_plane_that_kept_the_description_of_its_stack():
    description = "ImageJ=1.54\nimages=5\nslices=5\n"
    Image.new("L", (63, 63)).save(file := io.BytesIO(), "TIFF", description=description)
    assert read_images(file.getvalue()).readable.tolist() == [True]
