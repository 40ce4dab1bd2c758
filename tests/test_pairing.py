"""Cameras that start apart, differ in rate or drop frames. Each frame's pixels tell the moment that it shows."""

import shlex
from datetime import datetime, timedelta
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from films import write_images, write_video
from PIL import Image
from scipy.signal import lfilter

from sparse_ad import FrameProjection, FrameStream, datasets, find_offset, load, pair_streams
from sparse_ad.cli import build_parser, loading, main
from sparse_ad.cli.table_reading import table_options
from sparse_ad.io import read_labels
from sparse_ad.io.frames.dates import times_in_names

START = datetime(2024, 4, 7, 12, 59, 58, 500)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    def run(command, status=0):
        assert main([*shlex.split(command), "--quiet"]) == status
        return "".join(capsys.readouterr())

    return run


def clock_frames(seconds):
    """Red and green spell the milliseconds, and blue is a noise that goes with the moment."""
    thousandths = np.rint(1000 * np.asarray(seconds)).astype(int)
    blue = np.random.default_rng(0).integers(0, 256, (9000, 2, 2))[np.rint(30 * np.asarray(seconds)).astype(int)]
    digits = [np.broadcast_to(digit[:, None, None], blue.shape) for digit in divmod(thousandths, 256)]
    return np.stack([*digits, blue], axis=3).astype(np.uint8)


def moments(rows):
    return (256 * rows[:, 0] + rows[:, 1]) / 1000


def clock_video(name, ticks, rate=30, late=0.0):
    return write_video(name, clock_frames(ticks / rate + late), "ffv1", "bgr0", times=ticks, rate=rate)


def clock_folder(name, seconds, wrong_by=0):
    Path(name).mkdir()
    for frame, second in zip(clock_frames(seconds), seconds, strict=True):
        Image.fromarray(frame).save(f"{name}/cam_{START + timedelta(seconds=second + wrong_by):%Y%m%d_%H%M%S.%f}.png")
    return name


def surviving(n, share, seed):
    return np.flatnonzero(np.r_[True, np.random.default_rng(seed).random(n - 1) >= share])


def pixels_of(*streams, **options):
    return pair_streams(streams, [FrameProjection(None) for _ in streams], **options)


def paired_by(command):
    """The views, and the groups if there are any, that `embed` would fit."""
    arguments = build_parser().parse_args(["embed", *shlex.split(command), "-o", "out.csv", "--quiet"])
    projections = [FrameProjection(None) for _ in arguments.views]
    sources = loading.open_sources(arguments.views, arguments, table_options(arguments, arguments.views), projections)
    labels = [read_labels(arguments.groups)] if arguments.groups else []
    return loading.load_paired(list(sources.values()), arguments, labels)


@pytest.mark.parametrize("rate", [25, 29.83, 60])
def test_the_slowest_sets_the_rows(rate):
    paired = pixels_of(clock_video("a.mkv", np.arange(301)), clock_video("b.mkv", np.arange(int(10 * rate) + 1), rate))
    first, second = map(moments, paired.views)
    assert len(first) == int(10 * min(rate, 30)) + 1
    assert abs(first - second).max() < 0.5 / max(rate, 30) + 0.002
    np.testing.assert_allclose(paired.streams[0].indices / 30, first, atol=0.001)


@pytest.mark.parametrize("share", [0.02, 0.3, 0.55])
@pytest.mark.parametrize("kind", ["videos", "folders", "one of each"])
def test_exactly_the_moments_that_both_kept(share, kind):
    ticks = [surviving(300, share, seed) for seed in (0, 1)]
    first = clock_folder("a", ticks[0] / 30) if kind == "folders" else clock_video("a.mkv", ticks[0])
    second = clock_video("b.mkv", ticks[1]) if kind == "videos" else clock_folder("b", ticks[1] / 30)
    paired, both = pixels_of(first, second), np.intersect1d(*ticks)
    for view in paired.views:
        np.testing.assert_allclose(moments(view), both / 30, atol=0.001)
    assert f"{len(both)} of the " in paired.summary and "with no partner near enough" in paired.summary


def test_jitter_and_half_a_frame_between_the_cameras():
    jitter = np.random.default_rng(0).uniform(0, 0.002, (2, 200))
    ticks = np.arange(200) / 30
    paired = pixels_of(clock_folder("a", ticks + jitter[0]), clock_folder("b", ticks + 1 / 60 + jitter[1]))
    first, second = map(moments, paired.views)
    assert len(first) >= 198 and abs(first - second).max() < 0.02 and (np.diff(second) > 0).all()


def test_dates_keep_their_clock_and_a_video_starts_after_its_offset():
    ticks = np.arange(100)
    folders = FrameStream(clock_folder("a", ticks / 30), offset=3), clock_folder("b", ticks[7:] / 30)
    videos = FrameStream(clock_video("a.mkv", ticks), offset=7), clock_video("b.mkv", ticks[:93], late=7 / 30)
    for streams in folders, videos:
        for view in pixels_of(*streams).views:
            np.testing.assert_allclose(moments(view), ticks[7:] / 30, atol=0.001)


def test_a_stride_thins_the_moments_but_not_the_choice_of_frames():
    videos = clock_video("a.mkv", np.arange(300)), clock_video("b.mkv", np.arange(250), 25)
    first, second = map(moments, pixels_of(*(FrameStream(video, stride=7) for video in videos)).views)
    assert len(first) >= 35 and abs(first - second).max() < 1 / 60


def test_clocks_that_are_an_hour_apart():
    ticks = np.arange(400)
    folders = clock_folder("a", ticks / 30), clock_folder("b", ticks[23:] / 30, wrong_by=3600)
    with pytest.raises(ValueError, match="too few moments in common: use offset='auto'"):
        pixels_of(*folders)
    np.testing.assert_array_equal(*pixels_of(*folders, offset="auto").views)
    assert find_offset(*folders[::-1]) == -23


@pytest.mark.parametrize(
    "form",
    [
        "cam_{:%Y%m%d_%H%M%S.%f}.png",
        "{:%Y-%m-%dT%H-%M-%S_%f}Z.jpg",
        "{:%Y%m%d%H%M%S%f}.png",
        "cam2_{1}_{0:%Y-%m-%d %H.%M.%S.%f}.png",
        "{2}.png",
        "{3}.png",
    ],
)
def test_dates_in_names(form):
    dates = [START + timedelta(seconds=tick / 30) for tick in range(99)]
    seconds = [(date - datetime(1970, 1, 1)).total_seconds() for date in dates]
    names = [form.format(dates[at], at, second, int(second * 1e9)) for at, second in enumerate(seconds)]
    np.testing.assert_allclose(times_in_names(names), seconds, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    "form",
    [
        "{1:06}.png",
        "{1:010}.png",
        "20240407_{1:06}.png",
        "run_20240407_130000_{1:06}.png",
        "run_20240407_130000.{1:04}.png",
        "{0:%Y%m%d_%H%M%S}_{1:04}.png",
        "{0:%Y%m%d_%H%M%S}_{2:03}.png",
        "{0:%Y%m%d%H%M%S}-{2:02}.png",
        "1712494800_{1:06}.png",
    ],
)
def test_a_counter_is_no_time(form):
    names = [form.format(START + timedelta(seconds=tick / 30), tick, tick % 30) for tick in surviving(200, 0.3, 0)]
    assert times_in_names(names) is None


@pytest.mark.parametrize("form", ["number", "date"])
def test_times_from_files_pair_an_array_with_a_faster_table(form):
    seconds = {"a": 1.7e9 + surviving(200, 0.3, 0) / 30, "b": 1.7e9 + 1 + np.arange(900) / 100}
    np.save("a.npy", clock_frames(seconds["a"] - 1.7e9))
    stamps = {name: own if form == "number" else pd.to_datetime(own, unit="s") for name, own in seconds.items()}
    pd.Series(stamps["a"]).to_csv("a.csv", index=False, header=False, date_format="%Y-%m-%dT%H:%M:%S.%f")
    pd.DataFrame({"time": stamps["b"], "x": seconds["b"] - 1.7e9, "y": 0.5}).to_csv("b.csv", index=False)
    for times in "--times a.csv,b.csv:time", "--times a.csv --times b.csv:time":
        (frames, table), _ = paired_by(f"a.npy b.csv {times}")
        assert len(frames) == np.count_nonzero(seconds["a"] >= 1.7e9 + 1)
        np.testing.assert_allclose(moments(frames.data), table.data[:, 0], atol=0.006)
    with pytest.raises(ValueError, match=r"a\.npy has no times"):
        paired_by("a.npy b.csv --times none,b.csv:time")
    with pytest.raises(ValueError, match=r"b\.csv needs 900 times"):
        paired_by("a.npy b.csv --times a.csv")


@pytest.mark.parametrize("one_row_for", ["each stored frame", "each taken frame", "the second's frames", "each pair"])
def test_a_table_and_groups_lose_the_same_rows(one_row_for):
    ticks = [np.union1d(surviving(200, share, 0 if share < 0.2 else 1), range(6)) for share in (0.1, 0.3)]
    clock_video("a.mkv", ticks[0]), clock_video("b.mkv", ticks[1][5:] - 5, late=5 / 30)
    both = np.intersect1d(*ticks)[5:]
    rows = {"each stored frame": ticks[0], "each taken frame": ticks[0][5:], "each pair": both}
    pd.DataFrame({"x": rows.get(one_row_for, ticks[1][5:]) + 0.5}).to_csv("t.csv", index=False)
    np.save("groups.npy", rows.get(one_row_for, ticks[1][5:]))
    (first, _, table, groups), lines = paired_by("a.mkv b.mkv t.csv --offset 5,0,0 --groups groups.npy")
    np.testing.assert_array_equal(table.data[:, 0], both + 0.5)
    np.testing.assert_array_equal(groups.data[:, 0], both)
    np.testing.assert_array_equal(ticks[0][first.ids], both)
    owner = "b.mkv" if "second" in one_row_for else "a.mkv"
    assert (f"t.csv is taken to have a row for each frame of {owner}." in lines) == (one_row_for != "each pair")


@pytest.mark.parametrize(("heading", "form"), [("file", "img{}.png"), ("path", "C:\\cam\\img{}.png"), ("frame", "{}")])
def test_a_table_that_names_the_frames_may_list_them_in_any_order(heading, form):
    write_images("cam", clock_frames(seconds := np.arange(30) / 30), "img{}.png")
    table = pd.DataFrame({heading: list(map(form.format, range(1, 31))), "x": seconds}).sort_values(heading)
    table.to_csv("t.csv", index=False)
    table[::-1].to_csv("groups.csv", index=False)
    for groups in "t.csv:x", "groups.csv:x":
        (frames, *others), _ = paired_by(f"cam t.csv --offset 4,0 --groups {groups}")
        for view in others:
            np.testing.assert_allclose(view.data[:, 0].astype(float), moments(frames.data), atol=0.001)
    np.testing.assert_allclose(paired_by("cam t.csv --by-position")[0][1].data[:, 0], table.x)


@pytest.mark.parametrize("counter", [np.arange(30) % 15, np.arange(240, 270) % 256], ids=["trials", "wraps"])
def test_a_count_of_frames_that_starts_again_keeps_its_order(counter):
    np.save("a.npy", clock_frames(seconds := np.arange(30) / 30))
    pd.DataFrame({"frame": counter, "x": seconds}).to_csv("t.csv", index=False)
    np.testing.assert_allclose(paired_by("a.npy t.csv --id-column frame")[0][1].data[:, 0], seconds)


@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize("order", [["x", "elapsed"], ["elapsed", "x"]])
def test_the_column_of_times_is_no_feature_whatever_its_heading(order, has_header):
    table = pd.DataFrame({"x": np.cos(np.arange(40)), "elapsed": np.arange(40) / 7})[order]
    for name, step in ("a", 1), ("b", 2):
        table[::step].to_csv(f"{name}.csv", index=False, header=has_header)
    column = "elapsed" if has_header else order.index("elapsed") + 1
    first, second = paired_by(f"a.csv b.csv --times a.csv:{column},b.csv:{column}")[0]
    np.testing.assert_allclose(first.data, table[["x"]][::2])
    assert len(first.left_out) == 1
    np.testing.assert_array_equal(first.data, second.data)
    assert first.id_name == "row" and first.ids.tolist() == list(range(0, 40, 2))


@pytest.mark.parametrize("unit", [1, 10**3, 10**6, 10**9])
def test_unix_time_in_any_unit_shares_the_clock_of_dated_files(unit):
    clock_folder("cam", 0.5 + np.arange(30) / 30)
    stamps = (START - datetime(1970, 1, 1)).total_seconds() + (seconds := np.arange(300) / 100)
    pd.DataFrame({"timestamp": stamps * unit, "x": seconds}).to_csv("imu.csv", index=False)
    (frames, table), _ = paired_by("cam imu.csv --times none,imu.csv:timestamp")
    assert len(frames) == 30
    np.testing.assert_allclose(moments(frames.data), table.data[:, 0], atol=0.006)


def test_times_of_day_and_durations():
    times = pd.to_timedelta(13 * 3600 + (seconds := np.arange(60) / 10), "s")
    pd.DataFrame({"clock": [f"13:00:{each:04.1f}" for each in seconds], "x": seconds}).to_csv("a.csv", index=False)
    pd.DataFrame({"t": times, "x": seconds})[20::2].to_parquet("b.parquet", index=False)
    for view in paired_by("a.csv b.parquet --times a.csv:clock,b.parquet:t")[0]:
        np.testing.assert_allclose(view.data[:, 0], seconds[20::2])


def test_tables_at_two_rates_are_told_of_times(run):
    for name, step in ("a", 1), ("b", 2):
        pd.DataFrame({"Time (s)": np.arange(40) / 8, "x": np.cos(np.arange(40))})[::step].to_csv(
            f"{name}.csv", index=False
        )
    assert "use --times 'a.csv:Time (s),b.csv:Time (s)' to pair" in run("embed a.csv b.csv -o out.csv", 1)
    clock_video("a.mkv", np.arange(50))
    assert "needs --times" in run("embed a.mkv b.csv -o out.csv", 1)


@pytest.mark.parametrize("n_more", [3, 60])
def test_what_is_not_used_of_a_longer_stream_is_told(n_more):
    summary = pixels_of(clock_video("a.mkv", np.arange(30)), clock_video("b.mkv", np.arange(30 + n_more))).summary
    assert summary.endswith("2.0 s at the ends of b.mkv are not used." if n_more == 60 else "30 frames of a.mkv.")


def test_other_frames_are_not_written_under_the_numbers_of_an_earlier_output(run):
    np.save("a.npy", clock_frames(np.arange(40) / 30))
    run("project a.npy -o out.h5ad --frames 20")
    assert "lacks 5 ids" in run("project a.npy -o out.h5ad --frames 20 --offset 5", 1)
    run("project a.npy -o out.h5ad --frames 15 --offset 5")
    assert np.isnan(anndata.read_h5ad("out.h5ad").obsm["X_projection"][:, 0]).tolist() == [True] * 5 + [False] * 15
    anndata.AnnData(np.zeros((20, 1))).write_h5ad("own.h5ad")
    run("project a.npy -o own.h5ad --frames 20 --offset 5")


def test_position_can_be_asked_for():
    clock_video("a.mkv", np.arange(90)), clock_video("b.mkv", np.arange(90), 25)
    views, lines = paired_by("a.mkv b.mkv")
    assert len(views[0]) == 75 and "--by-position" in lines[-1]
    for option in "--by-position", "--ignore-gaps":
        assert len(paired_by(f"a.mkv b.mkv {option}")[0][0]) == 90


def test_offsets_of_three_tables_even_where_the_first_and_last_share_nothing():
    shared = np.random.default_rng(0).normal(size=(2, 900)).cumsum(axis=1)
    for name, columns, late in ("a", [0], 10), ("b", [0, 1], 0), ("c", [1], 33):
        table = pd.DataFrame(shared[columns, late:].T).add_prefix("x").assign(label=np.arange(late, 900) % 7)
        table.assign(time=np.arange(900 - late) / 50).to_csv(f"{name}.csv", index=False)
    sources = "a.csv b.csv c.csv --drop-columns label --groups c.csv:label"
    for offset in "auto", "23,33,0":
        (a, b, c, groups), lines = paired_by(f"{sources} --offset {offset}")
        np.testing.assert_allclose(np.c_[a.data, c.data], shared[:, 33:].T, atol=1e-5)
        np.testing.assert_array_equal(b.data, np.c_[a.data, c.data])
        np.testing.assert_array_equal(groups.data[:, 0].astype(int), np.arange(33, 900) % 7)
        assert float(a.ids[0]) == 23 / 50 and b.ids is None
        assert offset != "auto" or "--offset 23,33,0" in lines[-1]


def test_real_cameras_from_fit_to_transform(run, monkeypatch):
    ticks = surviving(2400, 0.1, 0), surviving(2000, 0.1, 1)
    films, angle = datasets.two_cameras(size=16, times=[ticks[0] / 30, 1.3 + ticks[1] / 25])
    write_video("a.mp4", films[0], times=ticks[0], crf="15")
    write_video("b.mp4", films[1], times=ticks[1], rate=25, crf="15")
    shown = []
    monkeypatch.setattr("sparse_ad.plot.frames", lambda model, stream, ax, **_: shown.append(stream) or ax)
    output = run("embed a.mp4 b.mp4 --offset auto -o out.csv --model m --report r.html")
    result = pd.read_csv("out.csv", index_col="frame")
    assert f"a.mp4 starts {np.count_nonzero(ticks[0] < 39)} frames (1." in output and "--offset auto" not in output
    assert datasets.circle_r2(result, angle[result.index]) > 0.95
    np.testing.assert_array_equal(shown[0].indices, result.index)
    assert abs(ticks[0][shown[0].indices] / 30 - 1.3 - ticks[1][shown[1].indices] / 25).max() < 1 / 30
    assert load("m").metadata_["projections"][0]["as_shown"]

    run("transform m a.mp4 b.mp4 --offset auto -o again.parquet")
    np.testing.assert_array_equal(pd.read_parquet("again.parquet")["frame"], result.index)
    run("project a.mp4 --offset 4 --stride 3 --frames 3 -o rows.csv")
    assert pd.read_csv("rows.csv")["frame"].tolist() == [4, 7, 10]
    assert "two or more views" in run("transform m a.mp4 - --offset auto -o out.npy", 1)


def test_the_command_says_when_no_lag_stands_out(run):
    for name, seed in ("a", 0), ("b", 1):
        np.save(name, np.random.default_rng(seed).normal(size=(600, 3)).cumsum(axis=0))
    assert "no lag stands out between a.npy and b.npy" in run("embed a.npy b.npy --offset auto -o out.npy", 1)
    assert not Path("out.npy").exists()


def test_the_command_suggests_an_offset_only_where_one_may_help(run):
    steps = np.random.default_rng(0).normal(size=(2, 640, 3))
    first, second = lfilter([1], [1, -0.95], steps, axis=1)

    def printed(*views):
        np.save("a", views[0]), np.save("b", views[1])
        return run("embed a.npy b.npy -o out.npy")

    assert "try --offset auto" in printed(first, second)
    assert "agree best 7 rows apart" in printed(first[:-7], first[7:] + 0.1 * second[7:])
    assert "--offset" not in printed(first, first + 0.1 * second)
    assert "--offset" not in printed(*steps)  # rows in no order
