"""Search neighbours on SLURM workers. Needs the `cluster` extra and dask-jobqueue.

python scripts/dask_jobqueue_example.py A.zarr B.zarr SHARED_FOLDER OUT.npy
"""

import sys

import dask.array as da
from dask_jobqueue import SLURMCluster

from sparse_ad import AlternatingDiffusion
from sparse_ad.io import write_embedding

if __name__ == "__main__":
    *stores, work_dir, output = sys.argv[1:]
    with SLURMCluster(cores=8, processes=1, memory="8GiB", walltime="01:00:00") as cluster:
        cluster.scale(jobs=4)
        model = AlternatingDiffusion(scheduler=cluster.scheduler_address, work_dir=work_dir, verbose=True)
        write_embedding(output, model.fit_transform([da.from_zarr(store) for store in stores]))
