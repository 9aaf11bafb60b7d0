---
- name: Keep the cause
  ansible.builtin.set_fact:
    __slurm_apply_cause: "{{ ansible_failed_result.msg | default('the change failed') }}"
  run_once: true

- name: Put the controller's earlier files back
  trimtab.hpc.slurm_transaction:
    step: restore
    path: "{{ __slurm_apply_head_path }}"
  run_once: true
  delegate_to: "{{ slurm_apply_controller }}"

- name: Put this host's earlier files back
  trimtab.hpc.slurm_transaction:
    step: restore
    path: "{{ __slurm_apply_own_path }}"
  when: __slurm_apply_copy.opened | default(false) or __slurm_apply_copy is failed

- name: Bring the controller back
  trimtab.hpc.slurm_transaction:
    step: recover
    path: "{{ __slurm_apply_head_path }}"
  run_once: true
  delegate_to: "{{ slurm_apply_controller }}"

- name: Bring this host's daemons back
  trimtab.hpc.slurm_transaction:
    step: recover
    path: "{{ __slurm_apply_own_path }}"
  when: __slurm_apply_copy.opened | default(false) or __slurm_apply_copy is failed

- name: Fail with the cause
  ansible.builtin.fail:
    msg: "{{ __slurm_apply_cause }}\n\nThe configuration is as it was before this change."
  run_once: true
