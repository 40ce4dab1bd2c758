"""Find the one figure that two cameras both see, in a rendered scene."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from sparse_ad.cli import options

_N_FRAMES = 4000


def add_arguments(parser: ArgumentParser) -> None:
    default = Path("sparse-ad-demo")
    parser.add_argument("-o", "--output", type=Path, default=default, metavar="DIR", help=f"default: {default}")
    options.add_seed(parser)


def run(arguments: Namespace) -> None:
    from sparse_ad import datasets
    from sparse_ad.cli.demo_figure import canonical_correlates, draw_comparison
    from sparse_ad.estimators.transformers import AlternatingDiffusion, DiffusionMap
    from sparse_ad.io import write_embedding
    from sparse_ad.io.destination import check_output
    from sparse_ad.io.frames import FrameProjection
    from sparse_ad.runtime.atomic import atomic_path

    folder = arguments.output
    folder.mkdir(parents=True, exist_ok=True)
    check_output(picture := folder / "demo.png")
    print("Two cameras film three turning figures. Both see the small dog, and each sees a larger figure of its own.")
    films, angle = datasets.two_cameras(_N_FRAMES, arguments.seed)
    views = [FrameProjection(64, arguments.seed).transform(film, arguments.jobs) for film in films]
    settings = {"n_jobs": arguments.jobs, "random_state": arguments.seed}
    embeddings = {
        "Alternating diffusion": AlternatingDiffusion(verbose=not arguments.quiet, **settings).fit_transform(views),
        "Diffusion map, camera 1": DiffusionMap(**settings).fit_transform(views[0]),
        "Diffusion map, camera 2": DiffusionMap(**settings).fit_transform(views[1]),
        "CCA": canonical_correlates(views)[0],
    }
    scores = {name: datasets.circle_r2(embedding, angle) for name, embedding in embeddings.items()}
    with atomic_path(picture) as scratch:
        draw_comparison(films, angle, embeddings, scores).savefig(scratch, dpi=110)
    for number, view in enumerate(views, 1):
        write_embedding(folder / f"camera{number}.npy", view)
    print(f"Share of the dog's angle recovered (R^2), from 64 random projections of {_N_FRAMES:,} frames a camera:")
    for name, score in scores.items():
        print(f"  {name:<26}{score:.3f}")
    print(f"Wrote {picture}, and beside it camera1.npy and camera2.npy to try `sparse-ad embed` on.")
