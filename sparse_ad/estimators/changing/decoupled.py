"""Coifman and Hirn's diffusion maps for changing data, with scikit-learn's conventions."""

from sklearn.base import BaseEstimator

from sparse_ad.estimators.changing.model import ChangingModel


class ChangingDiffusion(BaseEstimator, ChangingModel):
    """Diffusion distances between snapshots of the same samples, and one space that holds them all.

    ``fit`` takes a list of snapshots, each (n_samples, its own n_features).

    Parameters
    ----------
    n_components : int
        Coordinates of ``embeddings_`` and ``snapshot_embedding_``.
    t : float of at least 1, ``numpy.inf`` or "auto"
        The diffusion time. "auto" is the first whole time at which the eigenpairs that are held carry the distances.
    rank : int or "auto"
        Eigenpairs held for each snapshot, the trivial one included. "auto" is 29, or more for a graph in many pieces.
    reference : int or "auto"
        The snapshot whose eigenvectors are the axes of ``embeddings_``. "auto" is the first with the fewest missing.
    alpha : float from 0 to 1
        The density normalisation of each snapshot's kernel, as in :class:`DiffusionMap`.
    robust : bool
        Count copies once, give no axis to a tiny clique, and link a graph that has more pieces than ``rank``.
    allow_missing : bool
        Take a row of NaN to mean that the sample was not seen in that snapshot. Its results there are NaN.
        False refuses such rows.

    The other parameters are those of :class:`AlternatingDiffusion`, with a snapshot for a view.

    Attributes
    ----------
    embeddings_ : array of shape (n_snapshots, n_samples, n_components)
    global_distances_ : array of shape (n_snapshots, n_snapshots)
        ``‖A_a^t − A_b^t‖`` in the Frobenius norm. Computed on first use.
    snapshot_embedding_ : array of shape (n_snapshots, n_components)
        The graph of graphs: a diffusion map of the global distances, with each ``A^t`` scaled to unit norm.
    t_ : float
    eigenvalues_ : list of arrays
        Those held for each snapshot, starting with the trivial 1.
    excluded_ : boolean array of shape (n_snapshots, n_samples)
        Samples that did not shape a snapshot's graph, and were placed on it afterwards.
    missing_ : boolean array of shape (n_snapshots, n_samples)
    """
