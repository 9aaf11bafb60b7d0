---
# Install the trimtab command and the services.
- name: Preflight
  ansible.builtin.import_playbook: stages/preflight.yml
  vars:
    __stages: [services]

- name: Services
  ansible.builtin.import_playbook: stages/services.yml

- name: Summary
  ansible.builtin.import_playbook: stages/summary.yml
  vars:
    __stages: [services]
