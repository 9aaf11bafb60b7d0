---
slurm_hooks_settings: "{{ slurm_settings | default({}, true) }}"
slurm_hooks_dispatch: false
slurm_hooks_replace: {}
slurm_hooks_waive: []
slurm_hooks_sample_node: "{{ slurm_hooks_controller }}"
