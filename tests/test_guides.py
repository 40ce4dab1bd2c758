"""Runs the code in the guides, and checks what their text says of the result."""

import re
import shlex
from pathlib import Path

import matplotlib
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from sparse_ad.cli import main
from sparse_ad.datasets import circle_r2

DOCS = Path(__file__).parent.parent / "docs"
pytestmark = [pytest.mark.filterwarnings("ignore::FutureWarning")]


@pytest.fixture
def follow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")

    def follow(guide):
        names = {}
        for language, code in re.findall(r"```(python|sh)\n(.*?)```", (DOCS / guide).read_text("utf-8"), re.DOTALL):
            if language == "python":
                exec(compile(code, guide, "exec"), names)
            else:
                assert main(shlex.split(code)[1:]) == 0
        return names

    return follow


def test_cameras(follow):
    names = follow("cameras.md")
    angle = names["dog_angle"][5:]
    assert circle_r2(pd.read_csv("angle.csv"), angle) > 0.9
    assert circle_r2(pd.read_csv("new.csv"), angle[:100]) > 0.8
    assert main(["transform", "cameras.model", "-", "right", "--frames", "100", "-o", "again.csv"]) == 0
    assert Path("again.csv").read_text() == Path("new.csv").read_text()


def test_single_cell(follow):
    names = follow("single-cell.md")
    assert adjusted_rand_score(names["mdata"].obs["leiden"], names["cell_type"]) > 0.95
    assert names["mdata"].obsm["X_umap"].shape == (1200, 2)


def test_signals(follow):
    names = follow("signals.md")
    centers = names["windows"].centers
    assert circle_r2(names["model"].embedding_, names["mother_phase"][centers]) > 0.9
    assert circle_r2(names["fetal"], names["fetus_phase"][centers[names["short"].centers]]) > 0.9
