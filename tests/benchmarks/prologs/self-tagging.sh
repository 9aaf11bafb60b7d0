#!/bin/bash
# Each node tags its own instance.
. /shared/prologs/aws.sh
scontrol show job "$SLURM_JOB_ID" >/dev/null
instance=$(instance_of "$SLURMD_NODENAME") && tag "$instance"
exit 0
