---
- name: Commit this host's copy
  trimtab.hpc.slurm_transaction:
    step: commit
    path: "{{ __slurm_apply_own_path }}"
  when: __slurm_apply_copy.opened | default(false)

- name: Commit on the controller, which lets the next run in
  trimtab.hpc.slurm_transaction:
    step: commit
    path: "{{ __slurm_apply_head_path }}"
  run_once: true
  delegate_to: "{{ slurm_apply_controller }}"
  when: not ansible_check_mode

- name: Note what is pending
  ansible.builtin.set_fact:
    slurm_apply_pending: "{{ slurm_apply_pending | default([]) + __pending }}"
  vars:
    __pending: "{{ __slurm_apply_stage.pending + __slurm_apply_copy.pending | default([]) }}"
  when: __pending | length > 0
