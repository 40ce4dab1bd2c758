"""change_series and the series command, on landscapes whose changes are known."""

import csv

import h5py
import numpy as np
import pytest
import rasterio
from distributed import LocalCluster
from PIL import Image
from scipy.special import logsumexp
from series_detection import marks

from sparse_ad import DataWarning, change_series
from sparse_ad.change_maps.series import dating
from sparse_ad.change_maps.series.cells import N_CELLS, STRANGE, UNSEEN, Cells
from sparse_ad.change_maps.series.evidence import evidence
from sparse_ad.change_maps.series.stack import open_series
from sparse_ad.cli import main
from sparse_ad.datasets import seasonal_landscape
from sparse_ad.runtime import Runtime


@pytest.fixture(scope="module")
def small():
    images, date = seasonal_landscape((48, 56), 8, 2, clouds=0.1)
    return images, date, change_series(images)


def pixels(images, ignore=None):
    return np.array([raster.read() for raster in open_series(images, ignore, None, None, False, Runtime())])


@pytest.mark.parametrize(
    "options",
    [{}, {"bands": 6, "noise": 0.4}, {"n_dates": 4, "clouds": 0}, {"changed": 0.3}],
    ids=["usual", "noisy", "few dates", "much change"],
)
def test_changes_are_found_and_dated(options):
    images, date = seasonal_landscape(**{"shape": (90, 90), "n_dates": 16, "clouds": 0.1} | options)
    auc, dated, others = marks(images, date, change_series(images))
    assert auc > 0.97 and dated > 0.85 and others < 0.01


def test_seasons_clouds_and_a_passing_flood_are_no_change():
    images, _ = seasonal_landscape((80, 80), 24, changed=0)
    images[10:13, 20:40, 20:40] -= 1
    series = change_series(images)
    assert np.mean(series.date >= 0) < 0.005 and np.nanmean(series.scores) < 0.1


@pytest.mark.parametrize("side", [3, 20])
def test_a_cover_seen_nowhere_else_is_found_in_a_plain_scene(side):
    images = np.sin(np.arange(12))[:, None, None] + 0.1 * np.random.default_rng(0).standard_normal((12, 70, 70))
    images[7:, 30 : 30 + side, 30 : 30 + side] -= 1.5
    series = change_series(images)
    assert np.mean(series.date[30 : 30 + side, 30 : 30 + side] == 7) > 0.85
    assert np.count_nonzero(series.date >= 0) <= (side + 2) ** 2


def test_scores_rise_at_the_date_and_skip_the_clouds(small):
    images, date, series = small
    np.testing.assert_array_equal(np.isnan(series.scores), np.isnan(images[..., 0]))
    is_after = np.arange(8)[:, None] >= date[date >= 0]
    shares = series.scores[:, date >= 0] / series.strength[date >= 0]
    assert np.nanmean(shares[~is_after]) < 0.1 and np.nanmean(shares[is_after]) > 0.9
    assert np.isfinite(np.take_along_axis(series.scores, series.date[None], 0)[0, series.date >= 0]).all()
    np.testing.assert_allclose(series.clear, np.isfinite(images[..., 0]).mean(axis=(1, 2)))


def test_sensors_may_differ_and_dates_be_blank(small):
    images, date, _ = small
    mixed = [-image[..., 0] if at % 3 == 1 else image * 1000 for at, image in enumerate(images)]
    series = change_series([np.full(date.shape, np.nan), np.ones(date.shape), *mixed])
    assert np.mean(series.date[date >= 0] == small[2].date[date >= 0] + 2) > 0.7
    assert np.isnan(series.scores[:2]).all() and np.isnan(series.distances[:2]).all()
    assert "2 of the 10 show too little" in series.summary()


@pytest.mark.parametrize("count", [3, 4])
def test_a_very_short_series_points_to_change_maps(count):
    notes = change_series(seasonal_landscape((30, 30), count, clouds=0)[0]).notes
    assert any("A change map" in note for note in notes) == (count == 3)


def test_a_scheduler_changes_nothing(small, tmp_path):
    np.save(tmp_path / "images.npy", small[0])
    local = {"processes": False, "protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=1, worker_dashboard_address=None, **local) as cluster:
        options = ["-o", str(tmp_path / "out"), "--scheduler", cluster.scheduler_address, "-q"]
        assert main(["series", str(tmp_path / "images.npy"), *options]) == 0
        assert cluster.scheduler.n_tasks > 0
    np.testing.assert_array_equal(np.load(tmp_path / "out" / "scores.npy"), small[2].scores)


def test_a_lasting_shift_is_undone(small):
    images, date, series = small
    shifted = np.concatenate([images[:5], np.roll(images[5:], (2, -1), axis=(1, 2))])
    found, unaligned = change_series(shifted), change_series(shifted, align=False)
    assert found.notes[0] == "image 5 was moved by -2 rows and +1 columns, to match the others." and not series.notes
    assert marks(images, date, found)[2] < 0.01 < 0.05 < marks(images, date, unaligned)[2]


def test_jitter_is_left_and_larger_shifts_are_not(small):
    moves = [0, 1, 0, -2, 0, 3, 1, 0]
    notes = change_series([np.roll(image, move, axis=0) for image, move in zip(small[0], moves, strict=True)]).notes
    assert [note[:29] for note in notes] == ["image 5 was moved by -3 rows "]


def test_dates_of_one_season_are_alike():
    rng = np.random.default_rng(0)
    series = change_series(np.tile(rng.random((2, 40, 40)), (2, 1, 1)) + 0.02 * rng.standard_normal((4, 40, 40)))
    assert series.distances[[0, 1], [2, 3]].max() < series.distances[[0, 0, 1, 2], [1, 3, 2, 3]].min() / 2
    assert not series.distances.diagonal().any()


def test_threads_tiles_and_scratch_files_change_nothing(small, monkeypatch, tmp_path):
    images, _, series = small
    monkeypatch.setattr(dating, "TILE_VALUES", 1)
    other = change_series(images, n_jobs=3, memory_limit="64GiB", work_dir=tmp_path)
    for name in "scores", "date", "distances":
        np.testing.assert_array_equal(getattr(other, name), getattr(series, name))


def test_evidence_is_the_bayes_factor():
    rng = np.random.default_rng(0)
    tables, shares = rng.uniform(0.2, 3, (7, N_CELLS, 16)).astype("f4"), rng.dirichlet(np.ones(16)).astype("f4")
    cells, tables[:, UNSEEN] = rng.integers(N_CELLS - 5, N_CELLS, size=(7, 300), dtype=np.uint16), 1
    logs = np.log(tables[np.arange(7)[:, None], cells])

    def one_cover(dates):
        return logsumexp(logs[dates].sum(axis=0), axis=1, b=shares)

    twin = [one_cover(slice(at)) + one_cover(slice(at, None)) - one_cover(slice(None)) for at in range(7)]
    np.testing.assert_allclose(evidence(cells, tables, shares), twin, atol=1e-4)


def test_cells_are_even_and_small():
    points = np.random.default_rng(0).random((4096, 2), np.float32)
    cells = Cells.fit(points)
    found = cells.of(points)
    assert set(np.bincount(found)) == {16} and np.abs(points - cells.centres[found]).max() < 0.12
    assert list(cells.of(np.float32([[9, 0], [np.nan, np.nan]]))) == [STRANGE, UNSEEN]


def test_every_form_of_a_series_gives_the_same_pixels(small, tmp_path):
    images = small[0]
    cloud, filled = np.isnan(images[..., 0]), np.nan_to_num(images, nan=7)
    np.savez(tmp_path / "all.npz", stack=filled, cloud=cloud)
    for folder in "images", "masks":
        (tmp_path / folder).mkdir()
    for at in range(8):  # neither kind of name is in alphabetical order
        np.save(tmp_path / "images" / f"{'BA'[at % 2]}_2020-0{at + 1}-15.npy", filled[at])
        Image.fromarray(cloud[at]).save(tmp_path / "masks" / f"{at + 5}.png")
    with h5py.File(tmp_path / "stack.h5", "w") as file:
        for arguments in [
            (list(images),),
            (np.ma.masked_array(filled, np.isnan(images)),),
            (filled, cloud),
            (filled.transpose(0, 3, 1, 2), list(cloud)),
            (file.create_dataset("stack", data=filled, chunks=True), cloud),
            (f"{tmp_path}/all.npz:stack", f"{tmp_path}/all.npz:cloud"),
            (tmp_path / "images", f"{tmp_path}/masks/*.png"),
        ]:
            np.testing.assert_array_equal(pixels(*arguments), images)
    assert np.isnan(pixels(filled, cloud.any(axis=0))[:, cloud.any(axis=0)]).all()
    with pytest.warns(DataWarning, match="order given"):
        pixels(paths := sorted((tmp_path / "images").iterdir()))
    with pytest.raises(ValueError, match="has another date"):
        pixels(tmp_path / "images", paths)


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (np.ones((30, 30)), {}, "expected several images"),
        (np.ones((30, 30, 16)), {}, "put the dates on the first axis"),
        (np.ones((30, 30, 17)), {}, "cannot be compared"),
        ([np.ones((30, 30))], {}, "at least 2 images"),
        ([np.ones((30, 30)), np.ones((30, 31))], {}, "image 1 is 30 x 31"),
        (np.ones((3, 30, 30)), {}, "cannot be compared"),
        (np.random.default_rng(0).random((3, 7, 7)), {}, "49 have data"),
        (np.ones((3, 30, 30)), {"ignore": np.ones((2, 30, 30))}, "there are 3 images"),
        (np.ones((3, 30, 30)), {"ignore": [None, None]}, "2 masks for 3 images"),
    ],
)
def test_bad_series_are_refused(images, options, message):
    with pytest.raises(ValueError, match=message):
        change_series(images, **options)


def write_tiff(path, bands, left=0):
    size = dict(zip(("count", "height", "width"), bands.shape, strict=True))
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5 + 10 * left, 0, -10, 5e6)}
    with rasterio.open(path, "w", driver="GTiff", dtype=bands.dtype, **size, **place) as file:
        file.write(bands)
    return str(path)


def test_the_command_writes_maps_tables_and_a_report(small, tmp_path, capsys):
    images, _, series = small
    bands = np.nan_to_num(images, nan=7).transpose(0, 3, 1, 2)
    paths = [write_tiff(tmp_path / f"<i>{at}.tif", each) for at, each in enumerate(bands[:-1])]
    cloud = write_tiff(tmp_path / "cloud.tif", np.isnan(images[..., 0]).astype(np.uint8))
    paths.append(write_tiff(tmp_path / "wider.tif", np.pad(bands[-1], ((0, 0), (0, 0), (3, 0)), "edge"), left=-3))
    out = tmp_path / "out"
    command = ["series", *paths, "-o", str(out), "--ignore", cloud, "--report", str(out / "report.html"), "-q"]
    assert main([*command, "--dry-run"]) == 0 and "memory" in capsys.readouterr().out and not out.exists()
    assert main(command) == 0 and "was cut" in capsys.readouterr().out
    with rasterio.open(out / "date.tif") as date, rasterio.open(out / "scores.tif") as scores:
        np.testing.assert_array_equal(date.read(1), series.date)
        np.testing.assert_array_equal(scores.read(), series.scores)
        assert date.transform.c == 5e5 and scores.descriptions == tuple(paths)
    rows = list(csv.DictReader((out / "dates.csv").read_text().splitlines()))
    assert [(row["name"], int(row["changed"])) for row in rows] == list(zip(paths, series.counts, strict=True))
    distances = np.genfromtxt(out / "distances.csv", delimiter=",")[1:, 1:]
    np.testing.assert_allclose(distances, series.distances, atol=1e-4)
    page = (out / "report.html").read_text()
    assert page.count("<img") == 2 and "&lt;i&gt;0.tif" in page and "<i>" not in page


def test_the_command_reads_a_band_for_each_date_and_spares_its_inputs(small, tmp_path, capsys):
    stack = write_tiff(tmp_path / "date.tif", small[0][..., 0])
    assert main(["series", stack, "-o", str(tmp_path), "-q"]) == 1 and "also uses" in capsys.readouterr().err
    assert main(["series", stack, "-o", stack, "-q"]) == 1 and "it is a file" in capsys.readouterr().err
    assert main(["series", stack, "-o", str(tmp_path), "--memory", "1MiB", "--format", "npy"]) == 1
    assert "smallest limit" in capsys.readouterr().err
    assert main(["series", stack, "-o", str(tmp_path), "--format", "npy", "-q"]) == 0
    assert np.load(tmp_path / "scores.npy").shape == small[0].shape[:3]
