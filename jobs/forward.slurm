#!/bin/bash
# Forward regression with one rank per GPU. Set the sizes, the modules and the environment for your site, then:
#   sbatch jobs/forward.slurm my-study.toml
# Near its time limit, the job saves its work and goes back into the queue.
#SBATCH --job-name=plm-forward
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=00:30:00
#SBATCH --signal=B:USR1@300
#SBATCH --open-mode=append
#SBATCH --requeue

export SLURM_EXPORT_ENV=ALL  # or a site's --export=NONE keeps the set-up from the ranks

plm=(plm)
plm_arguments=(run "${1:?give the config file}")

# USR1 warns of the time limit, and TERM cancels. Every launcher passes USR1 on, and the ranks then save their work.
plm_pid= plm_warned= plm_cancelled=
trap 'plm_warned=1; kill -USR1 $plm_pid 2>/dev/null || :' USR1
trap 'plm_cancelled=1; kill -USR1 $plm_pid 2>/dev/null || :' TERM

set -e
# module load openmpi
# source /path/to/plm-cluster/.venv/bin/activate
set +eu

case $("${plm[@]}" doctor) in
  *"MPI library: Open MPI"*) plm_launch=(srun --mpi=pmix --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK") ;;
  *"MPI library: Intel MPI"*) plm_launch=(env I_MPI_PMI_LIBRARY="${I_MPI_PMI_LIBRARY:-libpmi2.so.0}" srun --mpi=pmi2 --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK") ;;
  *"MPI library: Cray MPICH"*) plm_launch=(srun --mpi=cray_shasta --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK") ;;
  *) plm_launch=(srun --mpi=pmi2 --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK") ;;
esac

plm_status=75
if [[ ! $plm_warned$plm_cancelled ]]; then
  "${plm_launch[@]}" "${plm[@]}" "${plm_arguments[@]}" &
  plm_pid=$!
  while kill -0 $plm_pid 2>/dev/null; do wait $plm_pid; done  # a signal ends a wait early
  wait $plm_pid
  plm_status=$? plm_pid=
fi
if [[ $plm_status == 0 || ! $plm_warned || $plm_cancelled ]]; then exit $plm_status; fi
if ((${SLURM_RESTART_COUNT:-0} >= 20)); then
  echo "Stopped before the time limit, with no requeues left. Submit it again to continue, perhaps with more time."
  exit 75
fi
echo 'Stopped before the time limit, and going back into the queue.'
scontrol requeue "$SLURM_JOB_ID"
