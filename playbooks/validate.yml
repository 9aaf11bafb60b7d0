---
# Prove a cluster with a real job.
- name: Preflight
  ansible.builtin.import_playbook: stages/preflight.yml

- name: Validate
  ansible.builtin.import_playbook: stages/validate.yml

- name: Summary
  ansible.builtin.import_playbook: stages/summary.yml
