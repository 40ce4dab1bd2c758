"""Alternating diffusion on MuData and AnnData, by scanpy's conventions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from sparse_ad.engine.common_graph import common_graph
from sparse_ad.errors import Message, use
from sparse_ad.estimators.transformers import AlternatingDiffusion
from sparse_ad.inputs.settings import view_settings
from sparse_ad.io import LoadedView, align_views
from sparse_ad.io.align import index_by_id, take_rows
from sparse_ad.io.view import listing, refuse_affinities
from sparse_ad.kernel import Kernel
from sparse_ad.runtime import Runtime

_GRAPH_NEIGHBORS = 15
_KERNEL_WIDTH = 3  # local scales: the kernel only cuts the walks that strayed, and does not follow the embedding
_WHOLE = 0.9  # of its edges, which a graph must still have; those to copies are not stored


def _was_cut(adata: Any, graph: str) -> bool:
    """Whether the graph has lost neighbours, as it does when an AnnData is cut to some of its cells."""
    distances, params = adata.obsp[adata.uns[graph]["distances_key"]], adata.uns[graph].get("params", {})
    listed = np.ravel(params.get("n_neighbors", 0))[0] - 1
    return sparse.issparse(distances) and bool(distances.nnz < _WHOLE * listed * distances.shape[0])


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
    data = data.to_memory() if hasattr(data, "to_memory") else data if sparse.issparse(data) else np.asarray(data)
    return LoadedView(f"{name}:{key}", data, np.asarray(adata.obs_names, object), is_graph=is_graph)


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


def _neighbor_graphs(model: AlternatingDiffusion) -> tuple[sparse.csr_matrix, sparse.csr_matrix, int]:
    """Distances and connectivities of the graph of what is common, as `scanpy.pp.neighbors` leaves them."""
    n = len(model.embedding_)
    graph = common_graph(model._fit, model.embedding_ * model._column_weights(), k := min(_GRAPH_NEIGHBORS, n - 1))
    rows, ranks = np.nonzero(graph.indices >= 0)
    nearest = sparse.csr_matrix(
        (graph.distances[rows, ranks].astype(float), (rows, graph.indices[rows, ranks])), (n, n)
    )
    kernel = Kernel.fit(graph, max(1, k // 2), None)
    kernel.scales *= _KERNEL_WIDTH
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
    **params
        For `AlternatingDiffusion`.

    Returns
    -------
    None, or the copy. With the default key it holds ``obsm["X_ad"]``, ``obs["ad_disagreement"]``,
    ``obs["ad_excluded"]``, and a neighbour graph of what is common in ``uns["ad"]`` and ``obsp``, for
    ``neighbors_key="ad"``.
    """
    data = data.copy() if copy else data
    loaded = _read_views(data, views)
    if groups is not None and groups not in data.obs:
        raise ValueError(f"obs has no column {groups!r}; it has {listing(data.obs.columns)}")
    names = np.asarray(data.obs_names, object)
    matrices = []
    for view in align_views(loaded, params.get("allow_missing", False)):
        if not np.array_equal(view.ids, names):  # type: ignore[arg-type]
            row_of = index_by_id(view)
            if len(row_of) != len(names) and not params.get("allow_missing"):
                raise ValueError(
                    Message(
                        f"{view.name} has {len(row_of)} of the {len(names)} cells",
                        remedies=[use("allow_missing", True)],
                    )
                )
            view = take_rows(view, [row_of.get(name, -1) for name in names])
        matrices.append(view.data)
    model = AlternatingDiffusion(n_comps, **params)
    settings = zip(loaded, view_settings(model.get_params(), len(loaded)), strict=True)
    model.set_params(metric=["precomputed" if view.is_graph else own.metric for view, own in settings])
    model.fit(matrices, groups=None if groups is None else data.obs[groups].to_numpy())

    distances, connectivities, n_neighbors = _neighbor_graphs(model)
    model._view_names = [view.name for view in loaded]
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
    return data if copy else None
