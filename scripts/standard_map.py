"""The standard map as K grows: every K in one space, and the graph of graphs.

python scripts/standard_map.py [--orbits 2000] [--steps 100] [--largest 1] [--seed 0] [-o standard_map.png]
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import spearmanr

from sparse_ad import ChangingDiffusion, plot
from sparse_ad.datasets import standard_map


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--orbits", type=int, default=2000)
    parser.add_argument("--steps", type=int, default=100, help="of each orbit")
    parser.add_argument("--largest", type=float, default=1.0, help="the largest of 12 values of K")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("-o", "--output", default="standard_map.png")
    arguments = parser.parse_args()
    kicks = np.linspace(0.1, arguments.largest, 12)
    snapshots, starts = standard_map(arguments.orbits, kicks, arguments.steps, arguments.seed)
    model = ChangingDiffusion().fit(snapshots)
    correlation = abs(spearmanr(model.snapshot_embedding_[:, 0], kicks).statistic)
    print(f"t = {model.t_}; the graph of graphs orders K with rank correlation {correlation:.3f}")

    figure, axes = plt.subplots(2, 3, figsize=(14, 8), layout="constrained")
    for ax, a in zip(axes[0], (0, 5, 11), strict=True):
        plot.embedding(starts, model.embeddings_[a, :, 0], ax=ax, label="common coordinate 1")
        ax.set(title=f"Starting points, K = {kicks[a]:.2f}", xlabel="θ", ylabel="p")
    plot.embedding(np.vstack(model.embeddings_), kicks.repeat(len(starts)), label="K", ax=axes[1, 0])
    plot.embedding(model.snapshot_embedding_, kicks, label="K", ax=axes[1, 1], s=80)
    plot.embedding(starts, model.change(0, -1), label="change", ax=axes[1, 2], cmap="magma")
    axes[1, 0].set_title("The common embedding")
    axes[1, 1].set_title("The graph of graphs")
    axes[1, 2].set(title="From the first K to the last", xlabel="θ", ylabel="p")
    figure.savefig(arguments.output, dpi=80)


if __name__ == "__main__":
    main()
