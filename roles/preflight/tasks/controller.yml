---
- name: Gather the controller's facts
  trimtab.hpc.cluster_facts:
    path: "{{ hostvars[preflight_controller].slurm_conf_path | default(omit) }}"
    controller: true
    live: "{{ preflight_live }}"
  run_once: true
  delegate_to: "{{ preflight_controller }}"
  delegate_facts: true
