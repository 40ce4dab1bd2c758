import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from sparse_ad import AlternatingDiffusion, datasets, tl

pytestmark = [pytest.mark.filterwarnings("ignore::FutureWarning"), pytest.mark.filterwarnings("ignore::UserWarning")]
(A, B), X = datasets.tori(400)
CELLS = pd.DataFrame({"donor": list("abcd") * 100}, [f"c{number}" for number in range(400)])
SHUFFLE = np.random.default_rng(0).permutation(400)


def cells(matrix):
    return anndata.AnnData(matrix, CELLS.copy())


def test_modalities_are_aligned_and_the_result_survives_saving(tmp_path):
    data = mudata.MuData({"a": cells(sparse.csr_matrix(A)), "b": cells(B)[SHUFFLE].copy()})
    result = tl.alternating_diffusion(data, n_comps=2, copy=True)
    assert "X_ad" not in data.obsm
    result.write(tmp_path / "a.h5mu")
    result = mudata.read_h5mu(tmp_path / "a.h5mu")
    assert datasets.circle_r2(result.obsm["X_ad"], X) > 0.95
    assert (result.obsp["ad_connectivities"] != result.obsp["ad_connectivities"].T).nnz == 0


def test_existing_graphs_are_used_in_place_of_the_features():
    modalities = {"a": cells(A), "b": cells(B)[SHUFFLE].copy()}
    for modality in modalities.values():
        sc.pp.neighbors(modality, method="gauss")
        modality.X = np.zeros_like(modality.X)
    assert tl.alternating_diffusion(data := mudata.MuData(modalities), n_comps=2) is None
    assert data.uns["ad"]["views"] == ["a:neighbors", "b:neighbors"]
    assert datasets.circle_r2(data.obsm["X_ad"], X) > 0.95


def test_anndata_with_groups_and_a_key():
    data = cells(A)
    data.obsm["other"] = B
    tl.alternating_diffusion(data, ["X", "other"], n_comps=3, groups="donor", key_added="joint", n_neighbors=10)
    expected = AlternatingDiffusion(3, n_neighbors=10).fit_transform([A, B], groups=CELLS["donor"])
    np.testing.assert_array_equal(data.obsm["X_joint"], expected)


def test_cells_that_lack_a_modality():
    data = mudata.MuData({"b": cells(B)[50:].copy(), "a": cells(A)})
    with pytest.raises(ValueError, match="lacks 50 of the 400"):
        tl.alternating_diffusion(data)
    tl.alternating_diffusion(data, n_comps=2, allow_missing=True)
    assert datasets.circle_r2(data.obsm["X_ad"][data.obs_names.get_indexer(CELLS.index)], X) > 0.95


@pytest.mark.parametrize(
    ("views", "message"), [(None, "views must list"), (["X", "X_pca"], "no representation 'X_pca'; it has 'X'$")]
)
def test_bad_views(views, message):
    with pytest.raises(ValueError, match=message):
        tl.alternating_diffusion(cells(A), views)


def test_a_graph_from_before_cells_were_removed_is_not_used():
    (first, second), x = datasets.loops(3000)
    data = mudata.MuData({"a": anndata.AnnData(first), "b": anndata.AnnData(second)})
    for modality in data.mod.values():
        sc.pp.pca(modality, 20)
        sc.pp.neighbors(modality, method="gauss")
    data = data[:400].copy()
    tl.alternating_diffusion(data, n_comps=2)
    assert data.uns["ad"]["views"] == ["a:X_pca", "b:X_pca"]
    assert datasets.circle_r2(data.obsm["X_ad"], x[:400]) > 0.95
    with pytest.raises(ValueError, match="before cells were removed"):
        tl.alternating_diffusion(data, ["a:neighbors", "b"])
    with pytest.raises(ValueError, match="holds affinities"):
        tl.alternating_diffusion(data, ["a:connectivities", "b"])


@pytest.mark.parametrize("artefact", ["one assay", "batch"])
def test_leiden_finds_the_types_and_not_an_artefact(artefact):
    rng = np.random.default_rng(0)
    kind, is_odd = rng.integers(5, size=3000), rng.random(3000) < (0.5 if artefact == "batch" else 0.15)
    views = [1.2 * rng.normal(size=(5, 30))[kind] + rng.normal(size=(3000, 30)) for _ in "ab"]
    views[0][is_odd] += rng.normal(size=30) * (artefact == "batch")
    views[1][is_odd] += 1.5 * rng.normal(size=30) + rng.normal(size=(is_odd.sum(), 30)) * (artefact != "batch")
    data = mudata.MuData({"a": anndata.AnnData(views[0]), "b": anndata.AnnData(views[1])})
    data.obs["batch"] = is_odd
    tl.alternating_diffusion(data, groups="batch" if artefact == "batch" else None)
    sc.tl.leiden(data, neighbors_key="ad", flavor="igraph", n_iterations=2)
    assert adjusted_rand_score(data.obs["leiden"], kind) > 0.95
    edges = data.obsp["ad_connectivities"][is_odd]
    assert edges[:, is_odd].sum() / edges.sum() < is_odd.mean() + 0.1


def test_the_model_the_drivers_and_the_test():
    features = np.c_[np.cos(2 * np.pi * X), B[:, 2]]
    data = mudata.MuData({"a": cells(A), "b": cells(sparse.csr_matrix(features))[SHUFFLE].copy()})
    data.mod["b"].obsm["X_pca"] = B[SHUFFLE]
    model = tl.alternating_diffusion(data, n_comps=2, return_model=True)
    np.testing.assert_array_equal(model.embedding_, data.obsm["X_ad"])
    common, own = data.mod["b"].var["ad_explained"]
    assert common > 0.95
    assert own < 0.1
    assert tl.common_test(data, groups=None).pvalue < 0.01
    data.mod["b"].obsm["X_pca"] = np.random.default_rng(0).normal(size=(400, 3))
    assert tl.common_test(data, n_resamples=999).pvalue > 0.001


def test_scanpy_s_tools_follow_a_trajectory_and_not_an_artefact():
    rng = np.random.default_rng(0)
    time = rng.random(2000)
    views = [np.c_[3 * time, np.sin(4 * time), 5 * rng.random(2000)] + 0.05 * rng.normal(size=(2000, 3)) for _ in "ab"]
    data = anndata.AnnData(views[0], obsm={"other": views[1]})
    tl.alternating_diffusion(data, ["X", "other"])
    sc.tl.leiden(data, neighbors_key="ad", flavor="igraph", n_iterations=2)
    sc.tl.paga(data, neighbors_key="ad")
    order = np.argsort(pd.Series(time).groupby(data.obs["leiden"].cat.codes.to_numpy()).mean().to_numpy())
    tree = data.uns["paga"]["connectivities_tree"].toarray()[np.ix_(order, order)]
    assert np.count_nonzero(np.diag(tree + tree.T, 1)) == len(order) - 1
    data.uns["iroot"] = int(np.argmin(time))
    sc.tl.diffmap(data, neighbors_key="ad")
    sc.tl.dpt(data, neighbors_key="ad")
    assert pd.Series(time).corr(pd.Series(data.obs["dpt_pseudotime"].to_numpy()), method="spearman") > 0.98
