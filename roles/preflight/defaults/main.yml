---
preflight_controller: ""
preflight_slurm_conf: "{{ slurm_conf_path | default(none) }}"
preflight_live: false
