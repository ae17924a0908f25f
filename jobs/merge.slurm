#!/bin/bash
# Merge the parts of epistasis-array.slurm, or name those that are missing. It needs no GPU.
#   sbatch --dependency=afterany:ARRAY_ID jobs/merge.slurm my-results
#SBATCH --job-name=plm-merge
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --mem=16384M
#SBATCH --time=02:00:00
#SBATCH --open-mode=append

plm=(plm)
plm_arguments=(merge "${1:?give the result folder}" --threads="$SLURM_CPUS_PER_TASK")

set -e
# module load openmpi
# source /path/to/plm-cluster/.venv/bin/activate
set +eu

plm_launch=()

exec "${plm_launch[@]}" "${plm[@]}" "${plm_arguments[@]}"
