---
# Provision or adopt a cluster, tune it, install the services, and prove it with a real job.
- name: Preflight
  ansible.builtin.import_playbook: stages/preflight.yml
  vars: &stages
    __stages: [provision, tune, accounts, services]

- name: Provision
  ansible.builtin.import_playbook: stages/provision.yml
  vars: *stages

- name: Tune
  ansible.builtin.import_playbook: stages/tune.yml
  vars: *stages

- name: Accounts
  ansible.builtin.import_playbook: stages/accounts.yml

- name: Services
  ansible.builtin.import_playbook: stages/services.yml

- name: Validate
  ansible.builtin.import_playbook: stages/validate.yml

- name: Summary
  ansible.builtin.import_playbook: stages/summary.yml
  vars: *stages
