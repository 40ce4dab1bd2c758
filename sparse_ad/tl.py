"""Alternating diffusion on MuData and AnnData, by scanpy's conventions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from sparse_ad.errors import Message, use
from sparse_ad.estimators.transformers import AlternatingDiffusion
from sparse_ad.inputs.settings import view_settings
from sparse_ad.io import LoadedView, align_views
from sparse_ad.io.align import index_by_id, take_rows
from sparse_ad.io.view import listing
from sparse_ad.kernel import Kernel
from sparse_ad.neighbors import Graph
from sparse_ad.runtime import Runtime

_GRAPH_NEIGHBORS = 15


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
    """Distances and connectivities among nearest samples in the embedding, as `scanpy.pp.neighbors` leaves them."""
    n = len(model.embedding_)
    distances, indices = model.kneighbors(n_neighbors=(k := min(_GRAPH_NEIGHBORS, n - 1)))
    nearest = sparse.csr_matrix((distances.ravel(), indices.ravel(), np.arange(0, n * k + 1, k)), (n, n))
    graph = Graph(indices.astype(np.int32), distances.astype(np.float32))
    walk = Kernel.fit(graph, max(1, k // 2), None).walk(graph, False, 0, Runtime(model.n_jobs))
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
        has been run on it, or else ``X_pca``, or else ``X``; ``"rna:X_scvi"`` names a representation.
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
    ``obs["ad_excluded"]``, and a neighbour graph of the embedding in ``uns["ad"]`` and ``obsp``, for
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
    }
    return data if copy else None
