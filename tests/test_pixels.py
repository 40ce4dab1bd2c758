"""Frames are read as a viewer shows them, except for projections that were saved before they were."""

import json

import imagecodecs
import numpy as np
import pytest
import tifffile
from films import write_video
from PIL import Image, ImageOps

from sparse_ad import FrameProjection, FrameStream

PICTURE = np.random.default_rng(0).integers(0, 256, (16, 24, 3), np.uint8)
DEEP = np.random.default_rng(0).integers(0, 2**16, (16, 24, 3), np.uint16)
FIRST_SETTINGS = '{"n_components": null, "seed": 0, "frame_shape": null, "crop": null, "grey": false, "resize": null}'


def shown(source):
    return next(iter(FrameStream(source)))


def under_first_settings(source):
    projection = FrameProjection(**json.loads(FIRST_SETTINGS))
    projection = FrameProjection(**projection.settings())
    return projection.transform(source)[0].reshape(projection.frame_shape)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_a_photograph_is_turned_as_pillow_turns_it(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(PICTURE).save(path := tmp_path / f"1.{suffix}", exif=exif)
    with Image.open(path) as image:
        np.testing.assert_array_equal(shown(tmp_path), ImageOps.exif_transpose(image))
    assert under_first_settings(tmp_path).shape == PICTURE.shape


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_a_video_is_turned(tmp_path, degrees, is_mirrored):
    path = write_video(tmp_path / "a.mov", [PICTURE] * 40, "png", "rgb24", turn=(degrees, is_mirrored))
    expected = np.rot90(PICTURE, degrees // 90)[:, :: -1 if is_mirrored else 1]
    np.testing.assert_array_equal(list(FrameStream(path, offset=38)), [expected] * 2)
    np.testing.assert_array_equal(under_first_settings(path), PICTURE)
    projection = FrameProjection(None)
    projection.transform(path)
    np.testing.assert_array_equal(FrameProjection(**projection.settings()).transform(path)[0], expected.ravel())


@pytest.mark.parametrize("pixels", [DEEP, PICTURE], ids=["16", "8"])
@pytest.mark.parametrize("suffix", ["png", "ppm", "jp2", "tif"])
def test_colour_keeps_its_depth(tmp_path, suffix, pixels):
    path = tmp_path / f"1.{suffix}"
    if suffix == "ppm":
        header = f"P6 24 16 {np.iinfo(pixels.dtype).max}\n".encode()
        path.write_bytes(header + pixels.astype(pixels.dtype.newbyteorder(">")).tobytes())
    else:
        (tifffile if suffix == "tif" else imagecodecs).imwrite(path, pixels)
    np.testing.assert_array_equal(shown(tmp_path), pixels, strict=True)
    if suffix != "tif":
        with Image.open(path) as image:
            np.testing.assert_array_equal(under_first_settings(tmp_path), image)


@pytest.mark.parametrize(
    ("mode", "options"),
    [("RGB", {"subsampling": each}) for each in range(3)]
    + [
        ("RGB", {"progressive": True}),
        ("RGB", {"keep_rgb": True}),
        ("L", {}),
        ("CMYK", {}),
        ("RGB", {"format": "PNG"}),
    ],
)
def test_a_jpeg_has_pillows_pixels_and_is_refused_if_cut(tmp_path, mode, options):
    Image.fromarray(PICTURE[:15, :23]).convert(mode).save(path := tmp_path / "1.jpg", **options)
    with Image.open(path) as image:
        expected = np.atleast_3d(image.convert("L" if mode == "L" else "RGB"))
    np.testing.assert_array_equal(shown(tmp_path), expected, strict=True)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(ValueError, match="truncated"):
        shown(tmp_path)


def test_a_jpeg_with_stray_bytes_as_webcams_write_is_read(tmp_path):
    Image.fromarray(PICTURE).save(path := tmp_path / "1.jpg")
    expected = shown(tmp_path)
    path.write_bytes(path.read_bytes().replace(b"\xff\xda", b"\0\0\0\xff\xda"))
    np.testing.assert_array_equal(shown(tmp_path), expected)


def test_a_tiff_is_seen_through_its_palette(tmp_path):
    image = Image.fromarray(PICTURE).quantize(50)
    image.save(tmp_path / "1.tif")
    for source in tmp_path, tmp_path / "1.tif":
        np.testing.assert_array_equal(shown(source), image.convert("RGB"), strict=True)
        np.testing.assert_array_equal(under_first_settings(source)[:, :, 0], image)


def test_a_tiff_in_which_zero_is_white(tmp_path):
    tifffile.imwrite(tmp_path / "1.tif", PICTURE[:, :, 0], photometric="miniswhite")
    with Image.open(tmp_path / "1.tif") as image:
        np.testing.assert_array_equal(shown(tmp_path)[:, :, 0], image)
