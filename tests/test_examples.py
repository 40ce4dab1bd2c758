"""Runs the code in the manual, as it is today and as it was first released, and checks what the text says of it."""

import re
import shlex
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from mudata import MuData
from sklearn.metrics import adjusted_rand_score

from sparse_ad.cli import main
from sparse_ad.datasets import circle_r2, loops

ROOT = Path(__file__).parent.parent
RELEASED = ROOT / "tests" / "fixtures" / "examples-0.1"  # never edited: users' programs follow these
pytestmark = [pytest.mark.filterwarnings("ignore::FutureWarning")]


def code_blocks(page):
    return re.findall(r"```(python|sh)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.fixture(params=["today", "released"])
def follow(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")

    def follow(page, languages=("python",)):
        today, released = (
            [block for block in code_blocks(folder / page) if block[0] in languages]
            for folder in (ROOT if page == "README.md" else ROOT / "docs", RELEASED)
        )
        if request.param == "today" and today == released:
            pytest.skip("unchanged since the release")
        names = {}
        for language, code in today if request.param == "today" else released:
            if language == "python":
                exec(compile(code, page, "exec"), names)
            else:
                assert main(shlex.split(code)[1:]) == 0
        return names

    return follow


@pytest.mark.parametrize("page", ["README.md", "api.md", "plots.md"])
def test_examples_recover_the_angle(follow, page):
    names = follow(page)
    assert circle_r2(names["model"].embedding_, names["angle"]) > 0.99


def test_change_maps(follow):
    names = follow("change-maps.md")
    assert names["mask"][names["_"]].mean() > 0.5 > 10 * names["mask"][~names["_"]].mean()


def test_changing_data(follow):
    assert follow("changing-data.md")["model"].embeddings_.shape == (21, 2000, 2)


def test_files(follow):
    (rna, protein), angle = loops(500)
    cells = pd.Index([f"cell{row}" for row in range(500)], name="cell")
    pd.DataFrame(rna, cells).add_prefix("gene").to_csv("rna.csv")
    MuData({"protein": AnnData(protein[::-1].copy(), pd.DataFrame(index=cells[::-1]))}).write("cells.h5mu")
    follow("files.md")
    assert circle_r2(pd.read_parquet("common.parquet").iloc[:, -2:], angle) > 0.95


def test_cameras(follow):
    angle = follow("cameras.md", ("python", "sh"))["dog_angle"]
    views, late = (["-", "right"], 5) if Path("right").exists() else (["left.mp4", "-"], 0)  # as released, and today
    fitted, new = (pd.read_csv(name, index_col="frame") for name in ("angle.csv", "new.csv"))
    assert circle_r2(fitted, angle[fitted.index]) > 0.9
    assert circle_r2(new, angle[new.index + late]) > 0.8
    assert main(["transform", "cameras.model", *views, "--frames", "100", "-o", "again.csv"]) == 0
    assert Path("again.csv").read_text() == Path("new.csv").read_text()


def test_single_cell(follow):
    names = follow("single-cell.md", ("python", "sh"))
    assert adjusted_rand_score(names["mdata"].obs["leiden"], names["cell_type"]) > 0.95
    assert names["mdata"].obsm["X_umap"].shape == (1200, 2)


def test_signals(follow):
    names = follow("signals.md")
    centers = names["windows"].centers
    assert circle_r2(names["model"].embedding_, names["mother_phase"][centers]) > 0.9
    if "short" in names:  # as released
        centers = centers[names["short"].centers]
    else:
        turns = 2 * np.pi * names["direction"]
        assert circle_r2(np.c_[np.cos(turns), np.sin(turns)], names["heading"][::10] / (2 * np.pi)) > 0.9
    assert circle_r2(names["fetal"], names["fetus_phase"][centers]) > 0.9
