#!/bin/sh
# The site's own controller hook, which may refuse a job.
[ "$SLURM_JOB_NAME" != forbidden ]
