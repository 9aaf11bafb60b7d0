#!/usr/bin/env bash
# A training job that outlasts hangs, lost nodes, preemption and its time limit:
#
#     sbatch --nodes=2 train.sbatch CHECKPOINT_FOLDER python train.py ...
#
# The program resumes from $RESUME_FROM unless that is empty, and saves into $CHECKPOINTS now and then.
# On SIGUSR1 it saves, and exits with status 0.
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@600
set -eu

export CHECKPOINTS=$1
shift
mkdir -p "$CHECKPOINTS"
RESUME_FROM=$(trimtab readcheck --newest "$CHECKPOINTS")
MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export RESUME_FROM MASTER_ADDR MASTER_PORT=$((10000 + SLURM_JOB_ID % 10000))

# The last task of an array has the id of the whole array, so a task is named by its index.
job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}
started=$(date +%s) time_is_up=false status=0

# The shell runs a trap only between commands, so srun goes in the background. The signal ends the first wait.
srun --kill-on-bad-exit trimtab run --requeue 5 -- "$@" &
trap 'time_is_up=true; kill -USR1 $! || true' USR1
wait $! || status=$?
if $time_is_up; then
    status=0
    wait $! || status=$?
    newest=$(trimtab readcheck --newest "$CHECKPOINTS")
    if [ -z "$newest" ] || [ -z "$(find -H "$newest" -type f -newermt "@$started" -print -quit)" ]; then
        echo "The time is up and no whole checkpoint was saved, so another attempt would get no further." >&2
        exit 1
    fi
    scontrol requeue "$job"
    sleep 120
elif [ "$status" != 0 ] && ! timeout 120 srun --overlap true; then
    # A node is gone. Slurm requeues the job when it notices that, but only if the job has not ended by then.
    sleep "$(scontrol show config | awk '/^SlurmdTimeout/ { print 2 * $3 }')"
fi
exit "$status"
