#!/bin/bash
# Forward regression with one rank per GPU. Set the sizes, the modules and the environment for your site, then:
#   sbatch jobs/forward.slurm my-study.toml
#SBATCH --job-name=plm-forward
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=00:30:00
set -euo pipefail

# module load openmpi
# source /path/to/plm-cluster/.venv/bin/activate

# pmix suits Open MPI, and pmi2 suits MPICH. --kill-on-bad-exit ends every rank if one is killed.
launch=(srun --mpi="${PLM_SRUN_MPI:-pmix}" --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK")
"${launch[@]}" plm doctor
"${launch[@]}" plm run "${1:?give the config file}"
