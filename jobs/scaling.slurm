#!/bin/bash
# Strong scaling over the GPUs of an allocation: sbatch jobs/scaling.slurm /shared/scratch
# The folder must be one that every node sees, with room for 10 GB. The tables and the plot go to scaling-JOBID.
# Further arguments go to `plm bench scaling`.
#SBATCH --job-name=plm-scaling
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=01:00:00
set -euo pipefail

# module load openmpi
# source /path/to/plm-cluster/.venv/bin/activate

plm=(plm)
export SLURM_EXPORT_ENV=ALL  # or a site's --export=NONE keeps the set-up from the ranks
case $("${plm[@]}" doctor) in
  *"MPI library: Open MPI"*) plm_launch=(srun --mpi=pmix --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK") ;;
  *"MPI library: Intel MPI"*) plm_launch=(env I_MPI_PMI_LIBRARY="${I_MPI_PMI_LIBRARY:-libpmi2.so.0}" srun --mpi=pmi2 --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK") ;;
  *"MPI library: Cray MPICH"*) plm_launch=(srun --mpi=cray_shasta --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK") ;;
  *) plm_launch=(srun --mpi=pmi2 --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK") ;;
esac

ranks=1
for ((n = 2; n <= SLURM_NTASKS; n *= 2)); do ranks+=",$n"; done
plm bench scaling --markers "${PLM_MARKERS:-8000000}" --ranks "$ranks" --launcher "${plm_launch[*]} --ntasks={ranks}" \
  --scratch "${1:?give a shared scratch folder}" -o "scaling-$SLURM_JOB_ID" "${@:2}"
