#!/bin/bash
# Every node tags every node of the job.
PATH=/usr/local/bin:/usr/bin:/bin
for host in $(scontrol show hostnames "$SLURM_NODELIST"); do
    address=$(getent hosts "$host" | cut -d' ' -f1)
    instance=$(aws ec2 describe-instances --filters "Name=private-ip-address,Values=$address" --output text)
    owner=$(squeue --noheader --job "$SLURM_JOB_ID" --format %u)
    aws ec2 create-tags --resources "$instance" --tags "Key=aws-parallelcluster-username,Value=$owner"
done
touch "/tmp/devices-$SLURM_JOB_ID"
