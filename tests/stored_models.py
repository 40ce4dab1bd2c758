"""Small saved models with the answers that they gave when saved. Run this file once for each new model format.

Format 1 was written by commit e1bf45d, and format 2 by 38eeebe.
"""

import sys
from pathlib import Path

import numpy as np
from scipy import sparse

import sparse_ad

FOLDER = Path(__file__).parent / "fixtures" / "models"
N = 90


def _wide(view):
    return sparse.hstack([sparse.csr_array(view), sparse.csr_array((len(view), 190_000))], format="csr")


def _with_gaps(views):
    return [views[0], np.where(np.arange(len(views[1]))[:, None] % 7 == 6, np.nan, views[1]), views[2]]


# The estimator, its parameters, and its input in terms of three views.
CASES = {
    "alternating": ("AlternatingDiffusion", {}, lambda views: views[:2]),
    "refined": ("AlternatingDiffusion", {"refine": True, "scale": ["rank", "standard"]}, lambda views: views[:2]),
    "pairs": ("AlternatingDiffusion", {"order": "pairs", "exclude_window": 2}, list),
    "sparse": ("AlternatingDiffusion", {"metric": "cosine"}, lambda views: [_wide(views[0]), views[1]]),
    "diffusion-map": ("DiffusionMap", {"t": 2, "scale": "standard"}, np.hstack),
    "time-coupled": ("TimeCoupledDiffusion", {"anchor": "first"}, list),
    "changing": ("ChangingDiffusion", {"t": 2, "rank": 5}, list),
    "joined": ("DiffusionMap", {"scale": [None, "rank", "standard"]}, list),
    "time-coupled-gaps": ("TimeCoupledDiffusion", {}, _with_gaps),
    "changing-gaps": ("ChangingDiffusion", {"t": 2, "rank": 5}, _with_gaps),
}
FIRST_FORMAT = {"joined": 3, "time-coupled-gaps": 3, "changing-gaps": 3}


def answers(model, new):
    if isinstance(model, sparse_ad.ChangingDiffusion):
        return {"embeddings": model.embeddings_, "change": model.change(), "global": model.global_distances_}
    return {
        "embedding": model.embedding_,
        "excluded": model.excluded_,
        "places": model.transform(new),
        "distances": model.distances([0, N + 1], None),
        "walks": model.propagate([3, N + 2], 2),
        "neighbors": model.kneighbors(new, 3)[0],
    }


def write(version):
    rng = np.random.default_rng(0)
    x = 2 * np.pi * rng.random(N + 10)
    views = [np.c_[np.cos(x), np.sin(x), rng.random((N + 10, 2))] @ rng.normal(size=(4, 5)) for _ in range(3)]
    fitted, new = [np.r_[view[:N], view[:4]] for view in views], [view[N:] for view in views]
    expected = {"new": np.array(new)}
    for name, (estimator, params, form) in CASES.items():
        model = getattr(sparse_ad, estimator)(**params).fit(form(fitted))
        model.save(FOLDER / f"{name}-{version}.sad")
        expected |= {f"{name} {key}": value for key, value in answers(model, form(new)).items()}
    np.savez_compressed(FOLDER / f"answers-{version}.npz", **expected)


if __name__ == "__main__":
    write(sys.argv[1])
