"""Alternating diffusion on MuData and AnnData, by scanpy's conventions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from sparse_ad.engine.common_graph import common_graph, settled_places
from sparse_ad.engine.dependence import CommonTestResult
from sparse_ad.errors import Message, use
from sparse_ad.estimators import significance
from sparse_ad.estimators.transformers import AlternatingDiffusion
from sparse_ad.inputs.settings import view_settings
from sparse_ad.inputs.variables import as_variables
from sparse_ad.io import LoadedView
from sparse_ad.io.align import index_by_id, take_rows
from sparse_ad.io.view import listing, refuse_affinities
from sparse_ad.kernel import Kernel
from sparse_ad.runtime import Runtime

_GRAPH_NEIGHBORS = 15
_KERNEL_WIDTH = 0.6  # of the embedding's radius
_WHOLE = 0.9  # of its edges, which a graph must still have; those to copies are not stored


def _was_cut(adata: Any, graph: str) -> bool:
    """Whether the graph has lost neighbours, as it does when an AnnData is cut to some of its cells."""
    distances, params = adata.obsp[adata.uns[graph]["distances_key"]], adata.uns[graph].get("params", {})
    listed = np.ravel(params.get("n_neighbors", 0))[0] - 1
    return sparse.issparse(distances) and bool(distances.nnz < _WHOLE * listed * distances.shape[0])


def _in_memory(matrix: Any) -> Any:
    if hasattr(matrix, "to_memory"):
        return matrix.to_memory()
    return matrix if sparse.issparse(matrix) else np.asarray(matrix)


def _read(adata: Any, key: str | None, name: str) -> LoadedView:
    """One representation of an AnnData: by default its neighbour graph, or else its PCA, or else X."""
    graphs = {
        graph: entry["distances_key"]
        for graph, entry in adata.uns.items()
        if isinstance(entry, Mapping) and entry.get("distances_key") in adata.obsp
    }
    choices = {
        # Since anndata 0.13, X is also a layer, with None for its name.
        **{layer: (adata.layers, layer) for layer in getattr(adata, "layers", None) or () if layer is not None},
        **{matrix: (adata.obsm, matrix) for matrix in adata.obsm},
        **{matrix: (adata.obsp, matrix) for matrix in adata.obsp if matrix.endswith("distances")},
        **{graph: (adata.obsp, matrix) for graph, matrix in graphs.items()},
    }
    if key and key in adata.obsp:
        refuse_affinities(f"{name}:{key}")
    if (key or "neighbors") in graphs and _was_cut(adata, key or "neighbors"):
        if key:
            raise ValueError(
                f"the graph {name}:{key} was made before cells were removed: run scanpy.pp.neighbors again"
            )
        key = adata.uns["neighbors"]["params"].get("use_rep")
        del choices["neighbors"]
    if not key:
        key = next((default for default in ("neighbors", "X_pca") if default in choices), "X")
    if key != "X" and key not in choices:
        raise ValueError(f"{name} has no representation {key!r}; it has {listing(['X', *choices], 12)}")
    slot, entry = choices.get(key, (None, None))
    data = adata.X if slot is None else slot[entry]
    if data is None:
        raise ValueError(f"{name} has no X: name one of {listing(choices)}")
    is_graph = entry in adata.obsp and (key in graphs or key.endswith("distances"))
    return LoadedView(f"{name}:{key}", _in_memory(data), np.asarray(adata.obs_names, object), is_graph=is_graph)


def _read_views(data: Any, views: Sequence[str] | None) -> list[LoadedView]:
    if isinstance(views, str) or (views is None and not hasattr(data, "mod")):
        raise ValueError('views must list two or more representations, such as ["X_pca", "protein"]')
    if not hasattr(data, "mod"):
        return [_read(data, key, "adata") for key in views or ()]
    loaded = []
    for view in data.mod if views is None else views:
        modality, _, key = (view, "", "") if view in data.mod else view.partition(":")
        if modality not in data.mod:
            raise ValueError(f"there is no modality {modality!r}; the data has {listing(data.mod)}")
        loaded.append(_read(data.mod[modality], key or None, modality))
    return loaded


def _aligned_views(data: Any, views: Sequence[str] | None, allow_missing: bool) -> list[LoadedView]:
    """With a row for each of the data's cells, in its order."""
    names, aligned = np.asarray(data.obs_names, object), []
    for view in _read_views(data, views):
        if not np.array_equal(view.ids, names):  # type: ignore[arg-type]
            row_of = index_by_id(view)
            if (lacking := sum(name not in row_of for name in names)) and not allow_missing:
                fault = f"{view.name} lacks {lacking} of the {len(names)} cells"
                raise ValueError(Message(fault, remedies=[use("allow_missing", True)]))
            view = take_rows(view, [row_of.get(name, -1) for name in names])
        aligned.append(view)
    return aligned


def _with_metrics(params: dict[str, Any], views: list[LoadedView]) -> dict[str, Any]:
    settings = zip(views, view_settings(AlternatingDiffusion(**params).get_params(), len(views)), strict=True)
    return params | {"metric": ["precomputed" if view.is_graph else own.metric for view, own in settings]}


def _groups(data: Any, column: str | None) -> np.ndarray | None:
    if column is not None and column not in data.obs:
        raise ValueError(f"obs has no column {column!r}; it has {listing(data.obs.columns)}")
    return None if column is None else data.obs[column].to_numpy()


def _neighbor_graphs(model: AlternatingDiffusion) -> tuple[sparse.csr_matrix, sparse.csr_matrix, int]:
    """Distances and connectivities of the graph of what is common, as `scanpy.pp.neighbors` leaves them."""
    n = len(model.embedding_)
    coordinates = settled_places(model._fit, model.embedding_ * model._column_weights())
    graph = common_graph(model._fit, coordinates, k := min(_GRAPH_NEIGHBORS, n - 1))
    rows, ranks = np.nonzero(graph.indices >= 0)
    nearest = sparse.csr_matrix(
        (graph.distances[rows, ranks].astype(float), (rows, graph.indices[rows, ranks])), (n, n)
    )
    kernel = Kernel.fit(graph, max(1, k // 2), None)
    # So wide a kernel cuts the walks that strayed to another cluster, and follows no finer detail.
    kernel.scales = np.hypot(kernel.scales, _KERNEL_WIDTH * np.sqrt(coordinates.var(axis=0).sum()), dtype=np.float32)
    walk = kernel.walk(graph, False, 0, Runtime(model.n_jobs))
    return nearest, sparse.csr_matrix(walk.affinities()).sorted_indices(), k


def alternating_diffusion(
    data: Any,
    views: Sequence[str] | None = None,
    *,
    n_comps: int | str = 15,
    groups: str | None = None,
    key_added: str = "ad",
    copy: bool = False,
    return_model: bool = False,
    **params: Any,
) -> Any:
    """Embed what the modalities of a MuData, or several representations in an AnnData, have in common.

    Parameters
    ----------
    data : MuData or AnnData
    views : list of str, optional
        For MuData, modalities, by default all. Each gives its neighbour graph if `scanpy.pp.neighbors`
        has been run on these cells, or else ``X_pca``, or else ``X``; ``"rna:X_scvi"`` names a representation.
        For AnnData, representations: ``"X"``, a layer, a key of ``obsm``, or a graph's ``neighbors_key``.
    n_comps : int or "auto"
    groups : str, optional
        A column of ``obs``. Neighbours then come only from other groups.
    key_added : str
    copy : bool
        Return a copy, and leave ``data`` as it is.
    return_model : bool
        Return the fitted `AlternatingDiffusion`, whose rows are the cells of ``data``. With ``copy``, return both.
    **params
        For `AlternatingDiffusion`.

    Returns
    -------
    None, the copy, the model, or (copy, model). With the default key the data gains ``obsm["X_ad"]``,
    ``obs["ad_disagreement"]``, ``obs["ad_excluded"]``, each modality's ``var["ad_explained"]``, and a neighbour
    graph of what is common in ``uns["ad"]`` and ``obsp``, for ``neighbors_key="ad"``.
    """
    data = data.copy() if copy else data
    loaded = _aligned_views(data, views, params.get("allow_missing", False))
    model = AlternatingDiffusion(**_with_metrics({"n_components": n_comps} | params, loaded))
    model._view_names = [view.name for view in loaded]
    model.fit([view.data for view in loaded], groups=_groups(data, groups))
    model._row_names = data.obs_names
    for adata in data.mod.values() if hasattr(data, "mod") else [data]:
        if adata.X is not None and adata.n_vars:
            places = adata.obs_names.get_indexer(data.obs_names) if adata is not data else np.arange(data.n_obs)
            adata.var[f"{key_added}_explained"] = model._explained(as_variables(_in_memory(adata.X)), places)

    distances, connectivities, n_neighbors = _neighbor_graphs(model)
    data.obsm[f"X_{key_added}"] = model.embedding_
    data.obs[f"{key_added}_disagreement"] = model.disagreement_
    data.obs[f"{key_added}_excluded"] = model.excluded_
    data.obsp[f"{key_added}_distances"] = distances
    data.obsp[f"{key_added}_connectivities"] = connectivities
    data.uns[key_added] = {
        "connectivities_key": f"{key_added}_connectivities",
        "distances_key": f"{key_added}_distances",
        # scanpy counts a cell among its own neighbours.
        "params": {"n_neighbors": n_neighbors + 1, "method": "gauss", "use_rep": f"X_{key_added}"},
        "views": [view.name for view in loaded],
        "eigenvalues": model.eigenvalues_,
        "support": model.support_,
        "agreement": model.agreement_,
        "summary": model.summary(),
    }
    if return_model:
        return (data, model) if copy else model
    return data if copy else None


def common_test(
    data: Any,
    views: Sequence[str] | None = None,
    *,
    groups: str | None = None,
    n_resamples: int = 199,
    null: str = "auto",
    **params: Any,
) -> CommonTestResult:
    """Test whether any two modalities, or representations, share anything. ``data`` stays as it is.

    ``views``, ``groups`` and ``params`` are as for `alternating_diffusion`, the rest as for `sparse_ad.common_test`.
    """
    loaded = _aligned_views(data, views, params.get("allow_missing", False))
    matrices, params = [view.data for view in loaded], _with_metrics(params, loaded)
    return significance.common_test(
        matrices, n_resamples=n_resamples, null=null, groups=_groups(data, groups), **params
    )
