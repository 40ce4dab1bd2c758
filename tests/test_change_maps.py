"""change_map on pairs with known changes, and sparse-ad change on files."""

import numpy as np
import pytest
import rasterio
from PIL import Image
from scipy.io import savemat
from sklearn.metrics import cohen_kappa_score, roc_auc_score

from sparse_ad import change_map, change_mask
from sparse_ad.cli import main
from sparse_ad.datasets import two_sensors

BEFORE, AFTER, TRUTH = two_sensors((100, 120), changed=0.08)
GRID = rasterio.Affine(30, 0, 500_000, 0, -30, 4_000_000)


@pytest.fixture(scope="module")
def scores():
    return change_map(BEFORE, AFTER)


def test_finds_change_between_unrelated_sensors(scores):
    assert roc_auc_score(TRUTH.ravel(), scores.ravel()) > 0.97
    assert cohen_kappa_score(TRUTH.ravel(), change_mask(scores).ravel()) > 0.7


def test_plain_diffusion_distance_finds_it_too():
    assert roc_auc_score(TRUTH.ravel(), change_map(BEFORE, AFTER, method="diffusion").ravel()) > 0.8


def test_neither_order_nor_threads_matter(scores):
    np.testing.assert_array_equal(change_map(AFTER, BEFORE, n_jobs=1), scores)


@pytest.mark.parametrize("image", [BEFORE, BEFORE[..., 0], np.rint(3 * BEFORE)])
@pytest.mark.parametrize("gain", [1, -40, 1e-30])
def test_a_copy_in_other_units_has_not_changed(image, gain):
    assert not change_map(image, gain * (image.astype(float) + 1000), return_mask=True)[1].any()


def test_noise_is_not_change():
    first, second = BEFORE + 0.1 * np.random.default_rng(0).standard_normal((2, *BEFORE.shape))
    assert change_map(first, second, return_mask=True)[1].mean() < 0.001


def test_no_data_is_left_out_however_it_is_marked():
    hole = np.zeros(BEFORE.shape, bool)
    hole[:30, :40] = True
    found = change_map(np.where(hole, np.nan, BEFORE), AFTER)
    np.testing.assert_array_equal(np.isnan(found), hole[..., 0])
    np.testing.assert_array_equal(change_map(np.where(hole, -9999, BEFORE), AFTER, nodata=-9999), found)
    np.testing.assert_array_equal(change_map(np.ma.masked_array(BEFORE + 50 * hole.astype("f4"), hole), AFTER), found)
    assert roc_auc_score(TRUTH[~hole[..., 0]], found[~hole[..., 0]]) > 0.97


def test_an_empty_band_is_ignored(scores):
    np.testing.assert_allclose(change_map(np.dstack([BEFORE, np.nan * AFTER]), AFTER), scores, atol=1e-3)


@pytest.mark.parametrize(
    ("after", "message"),
    [
        (AFTER[:50], "before is 100 x 120 and after is 50 x 120"),
        (0 * AFTER, "after has all its pixels equal"),
        (np.nan * AFTER, "after has no pixel with data"),
        (AFTER[None], "after has shape"),
    ],
)
def test_bad_images_are_refused(after, message):
    with pytest.raises(ValueError, match=message):
        change_map(BEFORE, after)


def write_raster(path, image, driver="GTiff", grid=GRID):
    height, width, count = image.shape
    with rasterio.open(path, "w", driver, width, height, count, "EPSG:32633", grid, "float32", -9999) as file:
        file.write(image.transpose(2, 0, 1))


def test_command_keeps_georeferencing_and_no_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = BEFORE.copy()
    before[:10] = -9999
    write_raster("a.tif", before)
    write_raster("b.img", AFTER, "ENVI")
    assert main(["change", "a.tif", "b.hdr", "-o", "out.tif", "--mask", "mask.tif", "-q"]) == 0
    for name, expected in zip(("out", "mask"), change_map(before, AFTER, nodata=-9999, return_mask=True), strict=True):
        with rasterio.open(f"{name}.tif") as file:
            assert file.transform == GRID and file.crs.to_epsg() == 32633
            found = file.read(1, masked=True)
        assert found.mask[:10].all() and not found.mask[10:].any()
        np.testing.assert_array_equal(found[10:], expected[10:])


@pytest.mark.parametrize("source", ["a.png", "a.jpg", "a.tif", "a.mat:image"])
def test_command_reads_pictures_and_arrays(tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    picture = np.clip(30 + 190 * BEFORE, 0, 255).astype(np.uint8)
    savemat("a.mat", {"image": picture, "other": TRUTH}) if ":" in source else Image.fromarray(picture).save(source)
    np.save("b.npy", AFTER)
    assert main(["change", source, "b.npy", "-o", "out.npy", "--mask", "mask.png", "-q"]) == 0
    assert roc_auc_score(TRUTH.ravel(), np.load("out.npy").ravel()) > 0.95
    np.testing.assert_array_equal(np.asarray(Image.open("mask.png")), 255 * change_mask(np.load("out.npy")))


@pytest.mark.parametrize(
    ("after", "output", "message"),
    [
        ("moved.tif", "o.tif", "different ground"),
        ("a.tif", "a.tif", "also uses"),
        ("bad.tif", "o.tif", "cannot read bad.tif"),
    ],
)
def test_command_refuses_in_one_line(tmp_path, monkeypatch, capsys, after, output, message):
    monkeypatch.chdir(tmp_path)
    write_raster("a.tif", BEFORE)
    write_raster("moved.tif", AFTER, grid=rasterio.Affine(30, 0, 600_000, 0, -30, 4_000_000))
    (tmp_path / "bad.tif").write_text("no image")
    assert main(["change", "a.tif", after, "-o", output, "-q"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not (tmp_path / "o.tif").exists()
