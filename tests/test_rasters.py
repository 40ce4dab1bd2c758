"""Rasters as people save them give the pixels that they were saved from, on one grid, and maps come back whole."""

import warnings

import numpy as np
import pytest
import rasterio
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.enums import ColorInterp
from rasterio.rpc import RPC
from rasterio.warp import transform as to_crs

from sparse_ad.io.rasters import ignoring, on_common_grid, open_mask, open_raster, write_map

IMAGE = np.random.default_rng(0).integers(1, 255, (60, 80, 4)).astype(np.uint8)
UTM = CRS.from_epsg(32633)


def grid(size=30, east=0, south=0):
    return rasterio.Affine(size, 0, 500_000 + east, 0, -size, 4_000_000 - south)


def save(path, image, roles=None, **options):
    height, width, count = (image := np.atleast_3d(image)).shape
    place = {} if {"gcps", "rpcs"} & set(options) else {"transform": grid()}
    options = {"driver": "GTiff", "crs": UTM} | place | options
    with rasterio.open(path, "w", width=width, height=height, count=count, dtype=image.dtype, **options) as file:
        if roles:
            file.colorinterp = roles
        file.write(image.transpose(2, 0, 1))
    return path


def blank(raster):
    return np.isnan(raster.read()).any(axis=2)


def test_a_fourth_band_of_bytes_is_not_taken_for_alpha(tmp_path):
    with rasterio.open(save(tmp_path / "a.tif", IMAGE)) as file:
        assert file.colorinterp[3] == ColorInterp.alpha
    assert_array_equal(open_raster(tmp_path / "a.tif").read(), IMAGE)
    assert_array_equal(open_raster(tmp_path / "a.tif", bands=[4, 1]).read(slice(5, 9)), IMAGE[5:9, :, [3, 0]])
    with pytest.raises(ValueError, match="between 1 and 4"):
        open_raster(tmp_path / "a.tif", bands=[0])


@pytest.mark.parametrize(("count", "dtype", "opaque"), [(3, "u1", 255), (4, "u1", 255), (4, "u2", 65535), (1, "f4", 1)])
def test_a_true_alpha_band_marks_no_data(tmp_path, count, dtype, opaque):
    alpha = np.full((60, 80), opaque)
    alpha[10:50, 20:] = 0
    roles = [ColorInterp.gray, *[ColorInterp.undefined] * (count - 1), ColorInterp.alpha]
    found = open_raster(save(tmp_path / "a.tif", np.dstack([IMAGE[..., :count], alpha]).astype(dtype), roles)).read()
    assert_array_equal(found, np.where(alpha[..., None], IMAGE[..., :count], np.nan))


@pytest.mark.parametrize(("value", "is_measured"), [(0, True), (-9999, False)])
def test_a_no_data_value_in_one_band_alone(tmp_path, value, is_measured):
    image = IMAGE.astype(np.int16)
    image[:10], image[20:30, :, 3] = value, value
    found = blank(open_raster(save(tmp_path / "a.tif", image, nodata=value)))
    assert found[:10].all() and found[20:30].any() != is_measured and not found[30:].any()
    assert_array_equal(blank(open_raster(image, nodata=value)), found)


def test_no_data_is_compared_in_the_precision_of_the_image():
    image = np.where(IMAGE[..., :1] < 9, np.float32(-3.4e38), IMAGE)
    assert_array_equal(blank(open_raster(image, nodata=np.float64(-3.4e38))), IMAGE[..., 0] < 9)


def test_a_border_of_zeros_is_no_data_but_dark_water_in_a_corner_is_not():
    corner = np.add.outer(np.arange(60), np.arange(80)) < 40
    swath = np.where(corner[..., None], 0, IMAGE)
    assert_array_equal(blank(raster := open_raster(swath)), corner)
    assert "border of zeros" in raster.notes[0] and not blank(open_raster(swath, nodata=np.nan)).any()
    water = np.where(corner, np.random.default_rng(0).poisson(0.2, corner.shape), IMAGE[..., 0])
    assert water[0, 0] == 0 and not blank(open_raster(water)).any()


def test_bands_first_and_pages_are_bands(tmp_path):
    assert_array_equal(open_raster(IMAGE.transpose(2, 0, 1)).read(), IMAGE)
    assert open_raster(np.ones((17, 30, 200))).shape == (17, 30, 200)
    pages = np.concatenate([IMAGE, IMAGE // 2, IMAGE // 3], axis=2)
    tifffile.imwrite(tmp_path / "a.tif", pages.transpose(2, 0, 1), photometric="minisblack")
    with warnings.catch_warnings(action="error"):
        assert_array_equal(open_raster(tmp_path / "a.tif").read(), pages)
        with pytest.raises(rasterio.errors.NotGeoreferencedWarning):  # others still get it
            rasterio.open(tmp_path / "a.tif")


def test_a_palette_gives_colours_and_a_mask_band_no_data(tmp_path):
    with rasterio.open(save(tmp_path / "a.tif", IMAGE[..., 0]), "r+") as file:
        file.write_colormap(1, {index: (255 - index, 7, index) for index in range(256)})
        file.write_mask(IMAGE[..., 1] > 50)
    assert_array_equal(
        open_raster(tmp_path / "a.tif").read()[..., 0], np.where(IMAGE[..., 1] > 50, ~IMAGE[..., 0], np.nan)
    )


def test_a_mask_with_a_palette_counts_by_its_values(tmp_path):
    with rasterio.open(save(tmp_path / "a.tif", IMAGE[..., 0] // 200), "r+") as file:
        file.write_colormap(1, {0: (0, 160, 0), 1: (255, 255, 255)})
    assert_array_equal(blank(ignoring(open_raster(IMAGE), open_mask(tmp_path / "a.tif"))), IMAGE[..., 0] >= 200)


def test_a_picture_is_turned_as_its_camera_says(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(IMAGE[..., :3])).save(tmp_path / "a.png", exif=exif)
    assert_array_equal(open_raster(tmp_path / "a.png").read(), IMAGE[..., :3])


def ground(place, shape):
    """An image whose two bands are each pixel's own distance east and south, in metres."""
    rows, columns = np.indices(shape).reshape(2, -1)
    east, north = to_crs(place["crs"], UTM, *rasterio.transform.xy(place["transform"], rows, columns))
    return np.dstack([np.reshape(east, shape) - 500_000, 4_000_000 - np.reshape(north, shape)])


def polynomials(degrees):
    one, by_longitude, by_latitude = np.eye(20)[:3].tolist()
    return RPC(0, 1, degrees.f, degrees.e, one, by_latitude, -0.5, 1, degrees.c, degrees.a, one, by_longitude, -0.5, 1)


DEGREES = rasterio.Affine(3e-4, 0, 15.003, 0, -3e-4, 36.142)
POINTS = [GroundControlPoint(r, c, 500_600 + 30 * c, 3_999_700 - 30 * r) for r in (0, 60) for c in (0, 80)]


@pytest.mark.parametrize(
    ("place", "saved_as", "word"),
    [
        ({"transform": grid(30, 600, 300)}, None, "cut"),
        ({"transform": grid(30, 610, 320)}, None, "bilinear"),
        ({"transform": grid(10, 600, 300)}, None, "average"),
        ({"transform": DEGREES, "crs": "EPSG:4326"}, None, "warped"),
        ({"transform": grid(30, 600, 300)}, {"gcps": POINTS}, "cut"),
        ({"transform": DEGREES, "crs": "EPSG:4326"}, {"rpcs": polynomials(DEGREES), "crs": None}, "warped"),
    ],
)
def test_images_on_other_grids_meet_on_their_overlap(tmp_path, place, saved_as, word):
    first = save(tmp_path / "a.tif", ground({"transform": grid(), "crs": UTM}, (60, 80)))
    second = save(tmp_path / "b.tif", ground({"crs": UTM} | place, (60, 80)), **saved_as or place)
    for paths in ([first, second], [second, first], [second, second, first]):
        rasters = on_common_grid([open_raster(path) for path in paths])
        truth = ground(rasters[0].place, rasters[0].shape[:2])
        assert 300 < truth.size / 2 < 60 * 80 and any(word in note for each in rasters for note in each.notes)
        for raster in rasters:
            assert_allclose(raster.read()[2:-2, 2:-2], truth[2:-2, 2:-2], atol=1)
            assert_allclose(raster.read(slice(3, 9), slice(5, 12)), truth[3:9, 5:12], atol=1)


def test_control_points_alone_give_a_grid(tmp_path):
    moved = [GroundControlPoint(point.row, point.col, point.x + 600, point.y) for point in POINTS]
    files = [save(tmp_path / "a.tif", IMAGE, gcps=POINTS), save(tmp_path / "b.tif", np.roll(IMAGE, -20, 1), gcps=moved)]
    first, second = on_common_grid([open_raster(file) for file in files])
    assert first.shape == (60, 60, 4)
    assert_array_equal(first.read(), second.read())


def test_images_of_different_ground_are_refused_unless_paired_by_position(tmp_path):
    far = save(tmp_path / "b.tif", IMAGE, transform=grid(east=2400))
    rasters = [open_raster(save(tmp_path / "a.tif", IMAGE)), open_raster(far)]
    with pytest.raises(ValueError, match="cannot be compared"):
        on_common_grid(rasters)
    assert on_common_grid(rasters, ignore_grid=True)[1].place["transform"] == grid()


def test_a_coarser_mask_is_warped(tmp_path):
    clouds = IMAGE[:30, :40, 0] // 200
    mask = open_mask(save(tmp_path / "m.tif", clouds, transform=grid(60), nodata=0))
    found = blank(ignoring(open_raster(save(tmp_path / "a.tif", IMAGE)), mask))
    assert_array_equal(found, np.kron(clouds, np.ones((2, 2))))


@pytest.mark.parametrize(
    ("crs", "files"), [("+proj=eqearth +datum=WGS84", 1), ("+proj=ob_tran +o_proj=longlat +o_lat_p=40 +datum=WGS84", 2)]
)
def test_a_map_keeps_its_crs_and_nothing_of_the_one_that_it_replaces(tmp_path, crs, files):
    with rasterio.Env(TIFF_USE_OVR=True), rasterio.open(path := save(tmp_path / "o.tif", IMAGE), "r+") as file:
        file.build_overviews([2])
    assert len(list(tmp_path.iterdir())) == 2
    values, crs = IMAGE.transpose(2, 0, 1).astype(np.float32), CRS.from_user_input(crs)
    write_map(path, values, {"crs": crs, "transform": grid()}, band_names="abcd")
    with rasterio.open(path) as file:
        assert file.crs == crs and not file.overviews(1) and file.descriptions == tuple("abcd")
        assert_array_equal(file.read(), values)
    assert len(list(tmp_path.iterdir())) == files
