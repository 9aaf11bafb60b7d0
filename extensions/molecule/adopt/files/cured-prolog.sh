#!/bin/bash
# Only the work that belongs on the node.
touch "/tmp/devices-$SLURM_JOB_ID"
