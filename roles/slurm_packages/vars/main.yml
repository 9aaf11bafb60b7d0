---
__slurm_packages_missing: >-
  {{ (['munge', 'slurm-client'] + slurm_packages_daemons) | reject('in', ansible_facts.trimtab.packages) }}
