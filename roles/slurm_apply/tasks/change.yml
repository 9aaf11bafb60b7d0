---
- name: Validate and write the controller's files
  trimtab.hpc.slurm_transaction:
    step: stage
    path: "{{ __slurm_apply_head_path }}"
    settings: "{{ slurm_apply_settings }}"
    flags: "{{ slurm_apply_flags }}"
    floors: "{{ slurm_apply_floors }}"
    owner: "{{ slurm_apply_owner or omit }}"
    revert: "{{ slurm_apply_revert }}"
    files: "{{ slurm_apply_files }}"
    seed: "{{ slurm_apply_seed or omit }}"
    lock_timeout: "{{ slurm_apply_lock_timeout }}"
    take_over: "{{ [slurm_apply_take_over] | select | list }}"
  run_once: true
  delegate_to: "{{ slurm_apply_controller }}"
  register: __slurm_apply_stage

- name: Read the controller's files, which the other hosts mirror
  trimtab.hpc.slurm_transaction:
    step: export
    path: "{{ __slurm_apply_head_path }}"
    settings: "{{ slurm_apply_settings }}"
    flags: "{{ slurm_apply_flags }}"
    owner: "{{ slurm_apply_owner or omit }}"
    revert: "{{ slurm_apply_revert }}"
    files: "{{ slurm_apply_files }}"
    seed: "{{ slurm_apply_seed or omit }}"
    withheld: "{{ __slurm_apply_stage.withheld }}"
  run_once: true
  delegate_to: "{{ slurm_apply_controller }}"
  when: __slurm_apply_mirrored and not __slurm_apply_stage.blocked
  register: __slurm_apply_export
  no_log: true

- name: Write the other hosts' files
  when: __slurm_apply_is_copy and not __slurm_apply_stage.blocked
  block:
    - name: Bring this host's copy into step
      trimtab.hpc.slurm_transaction:
        step: copy
        path: "{{ __slurm_apply_own_path }}"
        mirror: "{{ __slurm_apply_export.mirror | default(omit) }}"
        settings: "{{ slurm_apply_settings }}"
        flags: "{{ slurm_apply_flags }}"
        owner: "{{ slurm_apply_owner or omit }}"
        revert: "{{ slurm_apply_revert }}"
        withheld: "{{ __slurm_apply_stage.withheld }}"
        action: "{{ __slurm_apply_stage.action }}"
      register: __slurm_apply_copy
  rescue:
    - name: Note that this host's copy failed
      ansible.builtin.set_fact:
        __slurm_apply_failure: "{{ inventory_hostname }}: {{ ansible_failed_result.msg }}"

- name: Stop if a copy failed
  ansible.builtin.fail:
    msg: "{{ __slurm_apply_failures[:5] | join('\n') }}"
  run_once: true
  when: __slurm_apply_failures | length > 0

- name: Have the controller take the change, and read it back
  trimtab.hpc.slurm_transaction:
    step: activate
    path: "{{ __slurm_apply_head_path }}"
    settings: "{{ slurm_apply_settings }}"
    flags: "{{ slurm_apply_flags }}"
    withheld: "{{ __slurm_apply_stage.withheld }}"
    action: "{{ __slurm_apply_stage.action }}"
  run_once: true
  delegate_to: "{{ slurm_apply_controller }}"
  when: __slurm_apply_stage.action != 'none' and not ansible_check_mode

- name: Move the other daemons
  when:
    - __slurm_apply_is_open and not ansible_check_mode
    - __slurm_apply_stage.action != 'none' or __slurm_apply_copy is changed
  block:
    - name: Restart or reload this host's daemons, and see that they stay up
      trimtab.hpc.slurm_transaction:
        step: follow
        path: "{{ __slurm_apply_own_path }}"
        action: "{{ __slurm_apply_stage.action }}"
        restart: "{{ __slurm_apply_stage.restart + __slurm_apply_copy.restart | default([]) }}"
  rescue:
    - name: Note that this host's daemon failed
      ansible.builtin.set_fact:
        __slurm_apply_failure: "{{ inventory_hostname }}: {{ ansible_failed_result.msg }}"

- name: Stop if a daemon failed
  ansible.builtin.fail:
    msg: "{{ __slurm_apply_failures[:5] | join('\n') }}"
  run_once: true
  when: __slurm_apply_failures | length > 0
