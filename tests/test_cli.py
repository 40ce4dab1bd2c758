import pickle
import subprocess
import sys
from pathlib import Path

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
from films import write_images, write_video
from scipy import sparse
from scipy.spatial.distance import cdist

from sparse_ad import AlternatingDiffusion, DiffusionMap, FrameProjection, datasets, io, load
from sparse_ad.cli import embedding, main
from sparse_ad.runtime.limits import parse_size

pytestmark = pytest.mark.filterwarnings("ignore:::mudata")
(A, B), X = datasets.tori(400)
IDS = [f"s{number}" for number in range(400)]
SHUFFLE = np.random.default_rng(0).permutation(400)
TABLES = [pd.DataFrame(view, IDS, list("xyz")).rename_axis("sample") for view in (A, B)]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command in a folder that holds a.npy, b.npy, a.csv and a shuffled b.csv, and return what it prints."""
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", A)
    np.save("b.npy", B)
    TABLES[0].to_csv("a.csv")
    TABLES[1].iloc[SHUFFLE].to_csv("b.csv")

    def run(command, status=0):
        try:
            result = main(command.split())
        except SystemExit as stop:
            result = stop.code
        printed = capsys.readouterr()
        assert result == status, printed.err
        return printed.err if status else printed.out

    return run


def read_output(path):
    return pd.read_csv(path, index_col=0)


def test_every_format_gives_the_same_embedding(run):
    expected = AlternatingDiffusion().fit_transform([A, B])
    TABLES[0].to_parquet("a.parquet")
    TABLES[1].iloc[SHUFFLE].to_parquet("b.parquet")
    mudata.MuData({"a": anndata.AnnData(TABLES[0]), "b": anndata.AnnData(TABLES[1].iloc[SHUFFLE])}).write("ab.h5mu")
    assert "The views share structure" in run("embed a.npy b.npy -o out.npy")
    run("embed a.csv b.csv -o out.csv --no-test")
    run("embed a.parquet b.parquet -o out.parquet --no-test")
    run("embed ab.h5mu -o ab.h5mu --no-test")
    cells = mudata.read_h5mu("ab.h5mu")
    tables = read_output("out.csv"), pd.read_parquet("out.parquet").set_index("sample")
    for table in (*tables, pd.DataFrame(cells.obsm["X_ad"], cells.obs_names)):
        np.testing.assert_allclose(table.loc[IDS], expected, atol=1e-4)
    np.testing.assert_array_equal(np.load("out.npy"), expected)
    np.testing.assert_array_equal(cells["a"].X, A)


def test_unrelated_views_are_called_so(run):
    np.save("c.npy", B[SHUFFLE])
    assert "Nothing common was found" in run("embed a.npy c.npy -o out.npy")


def test_options_reach_the_model(run):
    run(
        "embed a.npy b.npy -o out.npy --model m --no-test --n-components auto --n-neighbors 10,12 --scale none,rank "
        "--metric cosine --exclude-window 2 --n-steps 2 --order given --no-robust --seed 3 --jobs 1"
    )
    expected = {"n_components": "auto", "n_neighbors": [10, 12], "scale": [None, "rank"], "metric": "cosine"}
    expected |= {"exclude_window": 2, "n_steps": 2, "order": "given", "robust": False, "random_state": 3}
    assert expected.items() <= load("m").get_params().items()


def test_groups_are_aligned_and_are_no_feature(run):
    subjects = np.array(["ann", "bob", "cy", "di"])[np.arange(400) % 4]
    TABLES[1].assign(subject=subjects).iloc[SHUFFLE].to_csv("b.csv")
    run("embed a.csv b.csv --groups b.csv:subject -o out.npy --model m --no-test")
    np.testing.assert_allclose(
        np.load("out.npy"), AlternatingDiffusion().fit_transform([A, B], groups=subjects), atol=1e-4
    )
    run("transform m a.csv b.csv -o new.npy")


@pytest.fixture
def reported(monkeypatch):
    """What the command hands to the report."""
    given = {}
    monkeypatch.setattr(embedding, "write_report", lambda _, model, *views, **rest: given.update(rest, model=model))
    return given


def test_a_colour_is_aligned_and_is_no_feature(run, reported):
    angles = np.where(np.arange(400) % 7, X, np.nan)
    TABLES[1].assign(angle=angles).iloc[SHUFFLE].to_csv("b.csv")
    printed = run("embed a.csv b.csv -o out.npy --no-test --report r.html --color b.csv:Angle")
    assert "3 features and ids in 'sample'; left out: 'angle'" in printed
    np.testing.assert_array_equal(reported["color"], angles)
    assert (reported["color_name"], reported["model"]._view_features) == ("angle", [list("xyz")] * 2)
    run("embed a.csv b.csv:x,y,z -o out.npy --no-test --report r.html --color b.csv:sample")
    assert reported["color"].tolist() == IDS


def test_a_colour_from_another_file_changes_neither_samples_nor_features(run, reported):
    pd.DataFrame({"x": ["u", None, "v", "w"]}, ["s2", "s1", "s0", "stranger"]).to_csv("kinds.csv")
    run("embed a.csv b.csv -o out.npy --no-test --report r.html --color kinds.csv")
    assert reported["color"].tolist() == ["v", "", "u"] + [""] * 397
    np.testing.assert_allclose(np.load("out.npy"), AlternatingDiffusion().fit_transform([A, B]), atol=1e-4)


def test_a_name_that_drops_nothing_is_told(run, capsys):
    assert main(["embed", "a.csv", "b.csv", "-o", "out.npy", "--drop-columns", "X,yy", "--no-test"]) == 0
    assert "--drop-columns drops nothing for 'yy':" in capsys.readouterr().err


def test_samples_that_lack_a_view(run):
    TABLES[1].iloc[40:].to_csv("b.csv")
    assert "b.csv lacks 40 of the 400 ids" in run("embed a.csv b.csv -o out.csv", 1)
    run("embed a.csv b.csv -o out.csv --allow-missing --no-test")
    assert datasets.circle_r2(read_output("out.csv").loc[IDS[:40]], X[:40]) > 0.9


def test_a_blank_line_in_one_view_does_not_make_the_plan_take_another_for_dense(run):
    sparse.save_npz("wide.npz", sparse.hstack([sparse.csr_array(B), sparse.csr_array((400, 10**6))], format="csr"))
    Path("longer.csv").write_text(Path("a.csv").read_text() + "\n")
    plans = [run(f"embed {name} wide.npz -o out.npy --no-focus --dry-run") for name in ("a.csv", "longer.csv")]
    exact, longer = (parse_size(plan.split()[1]) for plan in plans)
    assert longer < 1.2 * exact


def test_by_position_keeps_the_first_ids(run):
    TABLES[1].rename(index=str.upper).to_csv("b.csv")
    run("embed a.csv b.csv -o out.csv --by-position --no-test")
    assert datasets.circle_r2(read_output("out.csv").loc[IDS], X) > 0.9


def test_transform_matches_columns_by_name_and_takes_one_view(run):
    run("embed a.csv b.csv -o out.csv --model m --no-test")
    TABLES[1][list("zxy")].iloc[:50].to_csv("new.csv")
    run("transform m - new.csv -o placed.csv")
    np.testing.assert_allclose(read_output("placed.csv").loc[IDS[:50]], load("m").transform([None, B[:50]]), atol=1e-4)
    assert "takes 2 views" in run("transform m new.csv -o placed.csv", 1)
    TABLES[1].rename(columns={"z": "w"}).to_csv("new.csv")
    assert "lacks columns that the model was fitted on: 'z'" in run("transform m - new.csv -o placed.csv", 1)


@pytest.mark.parametrize("model", [DiffusionMap(), AlternatingDiffusion(refine=True)], ids=["joined", "refined"])
def test_transform_takes_any_model_that_can_place_samples(run, model):
    model.fit([A, B]).save("m")
    run("transform m a.npy b.npy -o new.npy")
    np.testing.assert_array_equal(np.load("new.npy"), model.transform([A, B]))


def test_transform_refuses_a_limit_before_it_loads_the_model(run):
    (model := AlternatingDiffusion().fit([A, B])).save("m")
    saved = Path("m").read_bytes()
    last = saved.rindex(model.embedding_[-1].tobytes())
    Path("m").write_bytes(saved[:last] + bytes(8) + saved[last + 8 :])
    assert "smallest limit" in run("transform m a.npy b.npy -o new.npy --memory 50MiB", status=1)
    assert "damaged" in run("transform m a.npy b.npy -o new.npy", status=1)


def test_column_names_pass_between_python_and_the_command(run):
    model = AlternatingDiffusion().fit(TABLES)
    model.save("python.model")
    run("embed a.csv b.csv -o out.npy --model command.model --no-test")
    (new := TABLES[1][list("zxy")]).to_csv("new.csv")
    run("transform python.model - new.csv -o placed.npy")
    for placed in np.load("placed.npy"), load("command.model").transform([None, new]):
        np.testing.assert_allclose(placed, model.transform([None, B]), atol=1e-4)


def test_a_table_of_distances_is_aligned_both_ways(run):
    distances = pd.DataFrame(cdist(B, B), IDS, IDS)
    distances.iloc[SHUFFLE, ::-1].to_csv("b.csv")
    run("embed a.csv b.csv --metric euclidean,precomputed -o out.npy --no-test")
    np.testing.assert_allclose(np.load("out.npy"), AlternatingDiffusion(focus=False).fit_transform([A, B]), atol=1e-3)


def test_cameras_from_fit_to_transform(run):
    films = datasets.two_cameras(603, size=12)[0]
    write_video("one.mkv", films[0], "ffv1", "bgr0")
    write_images("two", films[1][3:], "{}.png")
    assert "one.mkv gives 603 frames and two gives 600" in run("embed one.mkv two -o out.npy", 1)
    frames = "--project 32 --seed 4 --grey --crop none --crop 0,2,24,10"
    run(f"embed one.mkv two --offset 3,0 {frames} -o out.npy --model m --report r.html")
    crops = None, (0, 2, 24, 10)
    views = [
        FrameProjection(32, 4, crop=c, grey=True).transform(film[3:]) for c, film in zip(crops, films, strict=True)
    ]
    np.testing.assert_array_equal(np.load("out.npy"), AlternatingDiffusion(random_state=4).fit_transform(views))
    assert "Frames of one.mkv" in Path("r.html").read_text()
    run("transform m - two --frames 20 -o new.npy")
    run("project two --project 32 --seed 4 --grey --crop 0,2,24,10 --frames 20 -o rows.npy")
    rows = views[1][:20]
    np.testing.assert_array_equal(np.load("rows.npy"), rows)
    np.testing.assert_array_equal(np.load("new.npy"), load("m").transform([None, rows]))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("embed a.npy -o out.npy", "two or more views"),
        ("embed a.npy nowhere.npy -o out.npy", "no such file or folder: nowhere.npy"),
        ("embed a.npy b.npy -o ./b.npy", "also uses that file"),
        ("embed a.npy b.npy -o out.npy --model out.npy", "also uses that file"),
        ("embed a.npy b.npy -o out.npy --model a.npy", "also uses that file"),
        ("embed a.npy b.npy -o no/out.npy", "there is no folder no"),
        ("embed a.npy b.npy -o out.npy --report no/r.html", "there is no folder no"),
        ("embed a.npy b.npy -o out.npy --color a.csv:x", "add --report"),
        ("embed a.npy b.npy -o out.xlsx", "must end in"),
        ("embed a.npy b.npy -o out.h5mu", "no input is a MuData file"),
        ("embed a.npy b.npy -o out.npy --scale rank,rank,rank", "--scale has 3 values"),
        ("embed a.npy b.npy -o out.npy --project 8", "--project is for image streams"),
        ("embed a.npy *.jpg -o out.npy", "found no images"),
        ("project a.npy -o out.npy", "not a stream of images"),
        ("transform a.npy a.npy b.npy -o out.npy", "a.npy"),
    ],
)
def test_errors_are_one_line_and_come_before_any_work(run, command, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    (line,) = run(command, 1).splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("frames", ["f", "f/*.png"])
def test_no_output_replaces_a_frame(run, frames):
    write_images("f", np.random.default_rng(0).integers(0, 255, (400, 4, 4, 3), np.uint8), "{}.png")
    before = Path("f/3.png").read_bytes()
    assert "part of the input" in run(f"embed {frames} b.npy -o out.npy --model f/3.png", 1)
    assert Path("f/3.png").read_bytes() == before
    run(f"embed {frames} b.npy -o f/out.npy --no-test")


def test_the_estimators_errors_name_files_and_options(run):
    np.save("b.npy", np.where(np.arange(400)[:, None] == 7, np.nan, B))
    (line,) = run("embed a.npy b.npy -o out.npy -q", 1).splitlines()
    assert "b.npy contains NaN" in line
    assert "--allow-missing" in line
    (line,) = run("embed a.npy b.npy -o out.npy --n-components many", 2).splitlines()
    assert "'many' is not a whole number" in line


def test_remedies_are_parameters_in_python_and_options_in_the_command(run):
    Path("n_jobs.csv").write_text("id,x\nallow_missing=True,1\nb,2\nc,3\n")
    Path("view 1.csv").write_text("id,x\nb,2\nc,3\n")
    with pytest.raises(ValueError, match=r"use allow_missing=True to .*by_position=True") as refusal:
        io.align_views([io.read_view("n_jobs.csv"), io.read_view("view 1.csv")])
    assert pickle.loads(pickle.dumps(refusal.value)).args[0].remedies == refusal.value.args[0].remedies
    Path("view 1.csv").rename("memory_limit.csv")
    line = run("embed n_jobs.csv memory_limit.csv -o out.npy", 1)
    assert "memory_limit.csv lacks 1 of the 3 ids ('allow_missing=True'): use --allow-missing to" in line
    assert "--by-position" in line
    assert "--n-components 400 needs" in run("embed a.npy b.npy -o out.npy --n-components 400", 1)


def test_demo(run):
    scores = dict(line.strip().rsplit(maxsplit=1) for line in run("demo").splitlines() if line.startswith("  "))
    assert float(scores.pop("Alternating diffusion")) > 0.95
    assert max(map(float, scores.values())) < 0.9
    assert Path("sparse-ad-demo/demo.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [
        ("--help", {"numpy"}),
        ("embed a.npy b.npy -o out.npy", {"matplotlib", "av", "h5py", "anndata", "pynndescent"}),
        ("project frames.npy -o out.csv", {"scipy", "numba", "pandas"}),
    ],
)
def test_commands_import_only_what_they_need(run, command, unwanted):
    np.save("frames.npy", np.zeros((3, 4, 4), np.uint8))
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "sparse_ad", *command.split()],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "sparse_ad.cli" in imported
    assert not imported & unwanted
