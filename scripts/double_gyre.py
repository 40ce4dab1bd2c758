"""Coherent sets of the double gyre, from tracers' positions alone.

python scripts/double_gyre.py [-o double_gyre.png]
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np

from sparse_ad import TimeCoupledDiffusion, plot
from sparse_ad.datasets import double_gyre


def cores(coordinate, starts, radius=0.15):
    """The coordinate's values in the left core and in the right."""
    return [coordinate[np.linalg.norm(starts - (centre, 0.5), axis=1) < radius] for centre in (0.5, 1.5)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", default="double_gyre.png")
    output = parser.parse_args().output
    snapshots = double_gyre(10_000)
    figure, axes = plt.subplots(2, 2, figsize=(14, 7), layout="constrained")
    for row, anchor in zip(axes, ("first", "last"), strict=True):
        coordinate = TimeCoupledDiffusion(anchor=anchor).fit_transform(snapshots)[:, 0]
        spans = " and ".join(f"{core.min():.2f} to {core.max():.2f}" for core in cores(coordinate, snapshots[0]))
        print(f"anchor={anchor}: the cores span {spans} of the first coordinate")
        for ax, (moment, time) in zip(row, (("start", 0), ("end", -1)), strict=True):
            plot.embedding(snapshots[time], coordinate, ax=ax, cmap="coolwarm", label="coordinate 1")
            ax.set(title=f"anchor={anchor}, at the {moment}", xlabel="x", ylabel="y", aspect="equal")
    figure.savefig(output, dpi=80)


if __name__ == "__main__":
    main()
