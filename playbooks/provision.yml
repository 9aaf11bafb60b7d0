---
# Install and start Slurm on bare hosts. An adopted cluster is left alone.
- name: Preflight
  ansible.builtin.import_playbook: stages/preflight.yml
  vars:
    __stages: [provision]

- name: Provision
  ansible.builtin.import_playbook: stages/provision.yml

- name: Summary
  ansible.builtin.import_playbook: stages/summary.yml
  vars:
    __stages: [provision]
