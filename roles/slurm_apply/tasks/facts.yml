---
- name: Look at this host
  trimtab.hpc.cluster_facts:
    path: "{{ slurm_conf_path | default(omit, true) }}"

- name: Look at the controller  # noqa: run-once[task]
  trimtab.hpc.cluster_facts:
    path: "{{ hostvars[slurm_apply_controller].slurm_conf_path | default(omit, true) }}"
  run_once: true
  delegate_to: "{{ slurm_apply_controller }}"
  delegate_facts: true
  when: slurm_apply_controller not in ansible_play_hosts
