---
- name: Find each host's Slurm, unless an earlier role has
  ansible.builtin.include_tasks: facts.yml
  when: ansible_facts.trimtab is not defined

- name: Forget the outcome of any earlier change
  ansible.builtin.set_fact:
    __slurm_apply_failure: ""
    __slurm_apply_copy: {}

- name: Change the configuration on all hosts, or on none
  module_defaults:
    trimtab.hpc.slurm_transaction:
      allow_restart: "{{ omit if slurm_apply_allow_restart is none else slurm_apply_allow_restart }}"
  block:
    - name: Make the change
      ansible.builtin.import_tasks: change.yml
  rescue:
    - name: Undo the change
      ansible.builtin.include_tasks: undo.yml

- name: Close the change
  ansible.builtin.import_tasks: commit.yml
