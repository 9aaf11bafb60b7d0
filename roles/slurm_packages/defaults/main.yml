---
slurm_packages_daemons: []
