#!/bin/bash
# Each node looks up and tags every instance of the job.
. /shared/prologs/aws.sh
scontrol show job "$SLURM_JOB_ID" >/dev/null
instances=()
for node in $(scontrol show hostnames "$SLURM_NODELIST"); do
    instances+=($(instance_of "$node"))
    squeue --noheader --nodelist="$node" >/dev/null
done
for instance in "${instances[@]}"; do
    tag "$instance"
done
exit 0
