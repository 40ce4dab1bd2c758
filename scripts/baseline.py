"""The baseline: alternating diffusion as a careful user writes it today on pynndescent and SciPy.

As a script:  python scripts/baseline.py A.npy B.npy OUT.npy
"""

import sys
import time

import numpy as np
import pynndescent
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigs


def descent_neighbors(view, k, metric):
    return pynndescent.NNDescent(view, metric, n_neighbors=k + 1, n_jobs=-1, random_state=0).neighbor_graph


def faiss_neighbors(view, k, metric):
    """The second baseline's search: 50 principal components, then HNSW."""
    import faiss

    points = np.ascontiguousarray(view, "f4")
    if metric == "cosine":
        points = points / np.linalg.norm(points, axis=1, keepdims=True)
    if points.shape[1] > 50:
        reduction = faiss.PCAMatrix(points.shape[1], 50)
        reduction.train(points[np.random.default_rng(0).permutation(len(points))[:20_000]])
        points = reduction.apply(points)
    index = faiss.IndexHNSWFlat(points.shape[1], 16)
    index.hnsw.efSearch = 2 * (k + 1)
    index.add(points)
    squares, indices = index.search(points, k + 1)
    return np.maximum(indices, 0), np.sqrt(np.maximum(squares, 1e-30))


def baseline(views, n_components=4, k=15, metric="euclidean", timings=None, search=descent_neighbors):
    n, start = views[0].shape[0], time.perf_counter()
    walks = []
    for view in views:
        index, distance = search(view, k, metric)
        scale = distance[:, k // 2]
        weight = np.exp(-(distance[:, 1:] ** 2) / (scale[:, None] * scale[index[:, 1:]])).astype("f8")
        graph = sparse.csr_array((weight.ravel(), index[:, 1:].ravel(), np.arange(0, n * k + 1, k)), (n, n))
        graph = graph.maximum(graph.T)
        walks.append((sparse.diags_array(1 / graph.sum(axis=1)) @ graph).tocsr())

    def alternate(vector):
        for walk in reversed(walks):
            vector = walk @ vector
        return vector

    operator, searched = LinearOperator((n, n), alternate, dtype="f8"), time.perf_counter()
    values, vectors = eigs(operator, n_components + 1, which="LR", tol=1e-6, ncv=max(30, 2 * n_components + 3))
    order = np.argsort(-values.real, kind="stable")[1:]
    if timings is not None:
        timings.update(neighbours=searched - start, eigenvectors=time.perf_counter() - searched)
    return np.where(values[order].imag < 0, vectors[:, order].imag, vectors[:, order].real)


if __name__ == "__main__":
    np.save(sys.argv[-1], baseline([np.load(path) for path in sys.argv[1:-1]], 2))
