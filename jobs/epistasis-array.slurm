#!/bin/bash
# A scan of pairs in 16 parts. Set the sizes, the modules and the environment for your site, then:
#   array=$(sbatch --parsable jobs/epistasis-array.slurm my-study.toml 16)
#   sbatch --dependency=afterany:$array jobs/merge.slurm my-results
# For 64 parts, put --array=1-64 before the script and 64 after it. To repeat some, keep that number: --array=3,7-9.
# The genotypes must be a store. Near its time limit, a part saves its work and goes back into the queue.
#SBATCH --job-name=plm-epistasis
#SBATCH --array=1-16
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --mem=16384M
#SBATCH --time=02:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --open-mode=append
#SBATCH --requeue

plm_part=$SLURM_ARRAY_TASK_ID

plm=(plm)
plm_arguments=(run "${1:?give the config file}" --part "$plm_part/${2:?give the number of parts}")

# USR1 warns of the time limit, and TERM cancels. Every launcher passes USR1 on, and the ranks then save their work.
plm_pid= plm_warned= plm_cancelled=
trap 'plm_warned=1; kill -USR1 $plm_pid 2>/dev/null || :' USR1
trap 'plm_cancelled=1; kill -USR1 $plm_pid 2>/dev/null || :' TERM

set -e
# module load openmpi
# source /path/to/plm-cluster/.venv/bin/activate
set +eu

plm_launch=()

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
scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
