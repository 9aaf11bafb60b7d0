---
# Tune the hosts and Slurm for the cluster's size.
- name: Preflight
  ansible.builtin.import_playbook: stages/preflight.yml
  vars:
    __stages: [tune]

- name: Tune
  ansible.builtin.import_playbook: stages/tune.yml

- name: Summary
  ansible.builtin.import_playbook: stages/summary.yml
  vars:
    __stages: [tune]
