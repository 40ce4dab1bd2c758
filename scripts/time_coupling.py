"""TimeCoupledDiffusion over long, noisy series: against a dense float64 twin, and between two seeds.

python scripts/time_coupling.py [--real FILE.npz]

The real series is that of series_detection.py.
"""

import argparse

import numpy as np
from scipy.spatial.distance import cdist

from sparse_ad import TimeCoupledDiffusion


def dense_kernel(points, k=15):
    """The default affinities: self-tuning, among k neighbours."""
    distances = cdist(points, points)
    np.fill_diagonal(distances, np.inf)
    ordered = np.sort(distances, axis=1)
    listed, scales = distances <= ordered[:, k - 1 : k], ordered[:, max(k // 2, 1) - 1]
    return np.exp(-(distances**2) / np.outer(scales, scales)) * (listed | listed.T)


def dense_twin(snapshots, count, anchor="last"):
    """Eigenvalues, coordinates, and the product of the walks less its mean row."""
    n = len(snapshots[0])
    product, mass = np.eye(n) - 1 / n, np.ones(n)
    for snapshot in snapshots if anchor == "first" else snapshots[::-1]:
        kernel = dense_kernel(snapshot)
        kernel /= np.outer(kernel.sum(axis=1), kernel.sum(axis=1))
        walk = kernel / kernel.sum(axis=1, keepdims=True)
        product, mass = product @ walk, mass @ walk
        product -= product.mean(axis=1, keepdims=True)  # the rows sum to zero but for rounding, which never decays
    vectors, values, _ = np.linalg.svd(product / np.sqrt(mass))
    return values[:count] ** 2, np.sqrt(n) * (vectors * values)[:, :count], product


def least_correlation(first, second):
    return min(abs(np.corrcoef(*pair)[0, 1]) for pair in zip(first.T, second.T, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--real", type=np.load)
    real, rng = parser.parse_args().real, np.random.default_rng(100)
    angle = 2 * np.pi * rng.random(1500)
    for noise in 0.1, 0.3, 0.6:
        snapshots = np.c_[np.cos(angle), np.sin(angle)] + noise * rng.standard_normal((60, len(angle), 2))
        model, (values, twin, _) = TimeCoupledDiffusion().fit(snapshots), dense_twin(snapshots, 2)
        error, correlation = np.abs(model.eigenvalues_ / values - 1).max(), least_correlation(model.embedding_, twin)
        print(f"noise {noise}: eigenvalue {values[0]:.0e}, relative error {error:.0e}, correlation {correlation:.6f}")
    if real:
        cloud = real["cloud"].reshape(len(real["cloud"]), -1, 1) > 0
        every = np.where(cloud, np.nan, real["stack"].reshape(cloud.shape))
        for snapshots in every[~cloud.any(axis=(1, 2))], every:
            first, second = (TimeCoupledDiffusion(random_state=seed).fit_transform(snapshots) for seed in (0, 1))
            print(f"{len(snapshots)} real dates: two seeds correlate at {least_correlation(first, second):.5f}")


if __name__ == "__main__":
    main()
