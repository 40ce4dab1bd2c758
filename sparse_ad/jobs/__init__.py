"""What a cluster job needs of the runtime: a memory limit, checkpoints and Dask."""
