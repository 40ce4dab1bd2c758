#!/usr/bin/env bash
# Usage: sbatch scripts/embed.sbatch A.npy B.npy -o embedding.npy
#SBATCH --job-name=sparse-ad
#SBATCH --cpus-per-task=4
#SBATCH --mem=2G
#SBATCH --time=01:00:00
#SBATCH --signal=B:USR1@60
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# The limits on memory and cores are read from the job. The work folder must be on a disk, not in memory.
work="${SCRATCH:-$PWD}/sparse-ad-$SLURM_JOB_ID"
sparse-ad embed "$@" --work-dir "$work" &

# A minute before the time is up, stop and queue again: the job keeps its id, and so resumes.
trap 'kill -TERM $!; wait $! || true; scontrol requeue "$SLURM_JOB_ID"; exit 0' USR1
wait $!
rm -r "$work"
