"""change_map on pairs with known changes, and sparse-ad change on files."""

import numpy as np
import pytest
import rasterio
from change_scenes import flood, roads, with_noise
from PIL import Image
from scipy import ndimage
from scipy.io import savemat
from sklearn.metrics import cohen_kappa_score, roc_auc_score

from sparse_ad import DataWarning, change_map, change_mask
from sparse_ad.change_maps import tiles, windows
from sparse_ad.change_maps.threshold import LEAST_CHANGE, change_threshold
from sparse_ad.cli import main
from sparse_ad.datasets import two_sensors
from sparse_ad.io.rasters import open_raster
from sparse_ad.runtime import Runtime

BEFORE, AFTER, TRUTH = two_sensors((100, 120), changed=0.08)
GRID = rasterio.Affine(30, 0, 500_000, 0, -30, 4_000_000)


@pytest.fixture(scope="module")
def scores():
    return change_map(BEFORE, AFTER)


def kappa(scores, truth=TRUTH):
    return cohen_kappa_score(truth.ravel(), change_mask(scores).ravel())


def test_finds_change_between_unrelated_sensors(scores):
    assert roc_auc_score(TRUTH.ravel(), scores.ravel()) > 0.97
    assert kappa(scores) > 0.85


@pytest.mark.parametrize("pair", [(BEFORE, AFTER, TRUTH), two_sensors((120, 130), 0.08, (4, 4))])
def test_plain_diffusion_distance_finds_it_too(pair):
    found = change_map(*pair[:2], method="diffusion")
    assert roc_auc_score(pair[2].ravel(), found.ravel()) > 0.9 and kappa(found, pair[2]) > 0.8


@pytest.mark.parametrize("seed", range(4))
def test_the_mask_holds_a_large_change(seed):
    before, after, truth = two_sensors((128, 128), 0.3, seed=seed)
    assert kappa(change_map(before, after), truth) > 0.65


@pytest.mark.parametrize("optical_before", [False, True])
@pytest.mark.parametrize("power", [1, 2])
def test_finds_a_flood_under_speckle_in_amplitude_or_intensity(optical_before, power):
    before, after, truth = flood(160, optical_before=optical_before)
    assert kappa(change_map(before, np.dstack([after**power] * 3)), truth) > 0.85


def test_a_flood_over_most_of_one_cover_is_not_taken_for_the_rule():
    before, after, truth = flood(200, 0.35, 3, seed=10)
    assert roc_auc_score(truth.ravel(), change_map(before, after).ravel()) > 0.98


def test_finds_roads_one_pixel_wide():
    before, after, truth = roads(ndimage.gaussian_filter(np.dstack([BEFORE, AFTER]), (1, 1, 0)))
    assert kappa(change_map(before, after), truth) > 0.9


@pytest.mark.parametrize("seed", range(3))
def test_unlike_sensors_are_not_change(seed):
    assert change_map(*two_sensors((150, 150), 0, seed=seed)[:2], return_mask=True)[1].mean() < 0.01


@pytest.mark.parametrize("shift", [(0, 1), (-5, 3), (12, -16)])
def test_a_shift_is_corrected_and_told(scores, shift, caplog):
    moved = ndimage.shift(AFTER, (*shift, 0), order=0, mode="nearest")
    with caplog.at_level("INFO", "sparse_ad"):
        found = change_map(BEFORE, moved)
    assert f"{abs(shift[1])} pixel" in caplog.text and not np.isnan(found).any()
    covered = np.s_[max(0, -shift[0]) : 100 - max(0, shift[0]), max(0, -shift[1]) : 120 - max(0, shift[1])]
    assert kappa(found[covered], TRUTH[covered]) > 0.9 * kappa(scores[covered], TRUTH[covered])


@pytest.mark.parametrize("shift", [(0.25, 0), (2.5, -1.5)])
def test_a_fraction_of_a_pixel_is_corrected_and_is_no_change(shift, caplog):
    scene = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal((90, 90)), 1.5)
    with caplog.at_level("INFO", "sparse_ad"):
        mask = change_map(scene, ndimage.shift(scene, shift, mode="nearest"), return_mask=True)[1]
    assert f"lies {shift[0]} pixels down" in caplog.text and mask.mean() < 0.01


def test_a_window_moves_by_fractions_and_spreads_no_gap():
    rows, columns = np.indices((20, 20), np.float32)
    image = np.where((rows == 3) & (columns == 3), np.nan, rows**2 + rows * columns)
    moved = windows.read_around(open_raster(image), np.s_[0:20, 0:20], shift=(1.25, -0.5))[..., 0]
    np.testing.assert_allclose(moved[8:16, 3:17], ((rows + 1.25) * (rows + columns + 0.75))[8:16, 3:17], rtol=1e-5)
    assert np.argwhere(np.isnan(moved[:19])).tolist() == [[2, 3]]


@pytest.mark.filterwarnings("error")
def test_scattered_gaps_do_not_hide_a_shift(caplog):
    gaps = np.random.default_rng(0).random(TRUTH.shape) < 0.3
    with caplog.at_level("INFO", "sparse_ad"):
        change_map(BEFORE, np.roll(AFTER, 3, axis=0), ignore=gaps)
    assert "lies 3 pixels down from" in caplog.text


def test_alignment_can_be_turned_off(scores):
    assert kappa(change_map(BEFORE, np.roll(AFTER, 5, axis=1), align=False)) < 0.8 * kappa(scores)


@pytest.mark.parametrize("seed", range(1, 4))
def test_two_different_places_cannot_be_compared(seed):
    with pytest.warns(DataWarning, match="cannot be compared"):
        change_map(BEFORE, two_sensors((100, 120), seed=seed)[1])


def test_tiles_leave_no_seams(scores, monkeypatch):
    monkeypatch.setattr(tiles, "TILE", 40)
    np.testing.assert_allclose(change_map(BEFORE, AFTER), scores, rtol=0.02)


def test_a_large_image_is_learned_from_some_of_its_cells(monkeypatch):
    monkeypatch.setattr(windows, "CELL", 16)
    monkeypatch.setattr(windows, "MOST_CELLS", 24)
    assert kappa(change_map(BEFORE, AFTER)) > 0.8


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::sparse_ad.DataWarning")
@pytest.mark.parametrize("part", [np.s_[:8, :8], np.s_[:1], np.s_[:, :1], np.s_[:3]])
@pytest.mark.parametrize("smoothing", [0, 1e-30, 1, 100])
def test_tiny_images_and_extreme_smoothing_give_scores(part, smoothing):
    assert np.isfinite(change_map(BEFORE[part], AFTER[part], smoothing=smoothing)).all()


def test_bands_are_chosen_for_both_images_or_for_each(scores):
    padded = np.dstack([with_noise(BEFORE[::-1], 1, np.random.default_rng(0)).astype("f4"), BEFORE])
    np.testing.assert_array_equal(change_map(padded, AFTER, bands=([4, 5, 6], None)), scores)
    np.testing.assert_array_equal(change_map(BEFORE, AFTER, bands=[2]), change_map(BEFORE[..., 1], AFTER[..., 1]))
    np.testing.assert_array_equal(change_map(BEFORE.transpose(2, 0, 1), AFTER.transpose(2, 0, 1)), scores)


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
    np.testing.assert_array_equal(change_map(np.where(hole, 0, BEFORE), AFTER), found)
    np.testing.assert_array_equal(
        change_map(BEFORE, AFTER + 50 * hole[..., :2].astype("f4"), ignore=hole[..., 0]), found
    )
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


def test_command_aligns_ignores_and_reports(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    clouds = np.zeros(TRUTH.shape, bool)
    clouds[40:60, 50:80] = True
    write_raster("<a>.tif", np.dstack([BEFORE, BEFORE[::-1]]))
    write_raster("clouds.tif", clouds[..., None])
    # It starts 13 columns to the east, and claims 10.
    write_raster(
        "b.tif", (AFTER + 9 * clouds[..., None])[:, 13:], grid=rasterio.Affine(30, 0, 500_300, 0, -30, 4_000_000)
    )
    options = ["--bands", "1-2,3", "--bands", "1", "2", "--ignore", "clouds.tif", "--report", "r.html", "-q"]
    assert main(["change", "<a>.tif", "b.tif", "-o", "out.tif", *options]) == 0
    with rasterio.open("out.tif") as file:
        assert file.transform.c == 500_300 and file.shape == (100, 107)
        found = file.read(1)
    np.testing.assert_array_equal(np.isnan(found), clouds[:, 10:117])
    assert kappa(found, (TRUTH & ~clouds)[:, 10:117]) > 0.8
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "<a>" not in page and page.count("<img") == 2
    for text in (capsys.readouterr().out, page):
        assert "was cut to the 100 x 107 pixels" in text and "3 pixels left" in text


def test_command_gives_no_share_for_different_places(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savez("pair.npz", a=BEFORE, b=AFTER[::-1, ::-1])
    main(["change", "pair.npz:a", "pair.npz:b", "-o", "out.npy", "--mask", "mask.npy", "-q"])
    printed = capsys.readouterr()
    assert "these images cannot be compared" in printed.err and "%" not in printed.out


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


@pytest.mark.parametrize(
    ("options", "message"), [(["2"], "needs --mask or --report"), (["nan", "--mask", "m.npy"], "must be a finite")]
)
def test_command_refuses_a_threshold_that_it_cannot_use(tmp_path, monkeypatch, capsys, options, message):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", BEFORE)
    assert main(["change", "a.npy", "a.npy", "-o", "o.npy", "--threshold", *options]) == 1
    assert message in capsys.readouterr().err and not (tmp_path / "o.npy").exists()


def test_a_few_extreme_pixels_do_not_hide_a_weak_change():
    rng = np.random.default_rng(0)
    scores = np.r_[rng.normal(1, 0.1, 49_000), LEAST_CHANGE + rng.exponential(0.3, 990), np.full(10, 50)]
    assert change_mask(scores)[49_000:].mean() > 0.9


def test_the_threshold_glides_between_two_good_levels():
    noise = np.exp(0.1 * np.random.default_rng(0).standard_normal(20_000))
    counts = range(0, 2000, 100)
    levels = [change_threshold(noise * np.repeat([1, 2.7, 7], [19_500 - n, n, 500])) for n in counts]
    assert max(levels) > 2.7 and min(levels) < 2.1 and np.abs(np.diff(np.log(levels))).max() < 0.1


def test_a_weak_change_counts_only_where_it_joins_a_strong_one():
    scores = np.ones((40, 60), np.float32)
    scores[5:15, 5:20] = scores[25:35, 5:20] = 2
    scores[5:15, 20:40] = 5
    tiles.flatten(scores, 0.3, Runtime(1))
    assert scores[10, 15] > 2.5 > 2.1 > scores[30, 15] and scores[20, 30] < 1.1
