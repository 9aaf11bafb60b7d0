---
- name: Look at this host
  trimtab.hpc.cluster_facts:

- name: Look at the controller  # noqa: run-once[task]
  trimtab.hpc.cluster_facts:
  run_once: true
  delegate_to: "{{ slurm_apply_controller }}"
  delegate_facts: true
  when: slurm_apply_controller not in ansible_play_hosts
