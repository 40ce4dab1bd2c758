"""A noisy, evolving barbell: time-coupled embeddings against a diffusion map of each snapshot.

python scripts/evolving_manifold.py [-o evolving_manifold.png]
"""

import argparse
from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np
from scipy.spatial import procrustes

from sparse_ad import DiffusionMap, TimeCoupledDiffusion, plot
from sparse_ad.datasets import evolving_barbell


def movement(embeddings):
    """The mean distance that a sample moves in a step, after scaling to unit radius and Procrustes alignment."""
    aligned = (procrustes(first, second)[:2] for first, second in pairwise(embeddings))
    return np.mean([np.linalg.norm(first - second, axis=1) * len(first) ** 0.5 for first, second in aligned])


def embeddings_by_method(snapshots, n_components=3):
    methods = {"decoupled": [DiffusionMap(n_components).fit_transform(snapshot) for snapshot in snapshots]}
    for anchor in ("last", "first"):
        methods[f"anchor={anchor}"] = TimeCoupledDiffusion(n_components, anchor=anchor).fit(snapshots).embeddings_
    return methods


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", default="evolving_manifold.png")
    output = parser.parse_args().output
    snapshots, latent = evolving_barbell(2000)
    methods = embeddings_by_method(snapshots)
    for name, embeddings in methods.items():
        print(f"{name:13} moves {movement(embeddings):.3f} a step")
    figure, axes = plt.subplots(4, 5, figsize=(14, 9), layout="constrained")
    for row, (name, embeddings) in zip(axes, ({"data": snapshots} | methods).items(), strict=True):
        for ax, time in zip(row, (0, 6, 12, 18, 19), strict=True):
            plot.embedding(embeddings[time], latent[:, 0], components=(0, 1 if name == "data" else 2), ax=ax)
            ax.set(title=f"{name}, time {time}", xticks=[], yticks=[])
    figure.savefig(output, dpi=80)


if __name__ == "__main__":
    main()
