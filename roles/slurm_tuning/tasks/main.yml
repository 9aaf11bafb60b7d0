---
- name: Make the plan, unless this run has built the cluster with one
  ansible.builtin.import_tasks: plan.yml
  when: not __slurm_tuning_has_plan | default(false)

- name: Show the plan
  ansible.builtin.debug:
    msg: "{{ slurm_tuning_plan.lines + __munge + slurm_tuning_plan.warnings }}"
  vars:
    __why: "{{ 'set in the inventory' if slurm_tuning_munge_threads else slurm_tuning_plan.munge_reason }}"
    __munge: "{{ ['munged threads=' ~ __slurm_tuning_threads ~ ': ' ~ __why] if __slurm_tuning_munge else [] }}"
  run_once: true
  when: slurm_tuning_plan.lines | select('search', '[(]was ') | length > 0 or ansible_check_mode or ansible_verbosity > 0

- name: Find the topology
  ansible.builtin.include_tasks: topology.yml
  run_once: true
  when: slurm_topology | default(none) is truthy

- name: Apply the plan
  ansible.builtin.import_role:
    name: trimtab.hpc.slurm_apply
    rolespec_validate: false
  vars:
    slurm_apply_controller: "{{ slurm_tuning_controller }}"
    slurm_apply_owner: tuning
    slurm_apply_settings: "{{ slurm_tuning_plan.settings | combine(__slurm_tuning_other_settings, __slurm_tuning_topology.settings | default({})) }}"
    slurm_apply_floors: >-
      {{ slurm_tuning_plan.details | rejectattr('source', '==', 'inventory') | map(attribute='name')
         | select('in', slurm_tuning_plan.settings) }}
    slurm_apply_flags: "{{ slurm_tuning_plan.flags | combine(__slurm_tuning_other_flags) }}"
    slurm_apply_allow_restart: "{{ slurm_tuning_allow_restart }}"
    # On a cluster that we provisioned, the slurm role writes them.
    slurm_apply_supplied: >-
      {{ __slurm_tuning_for_jobs.files | default({})
         | combine(slurm_files | default({}, true) if __slurm_tuning_adopted else {}, __slurm_tuning_topology.files | default({})) }}
    __slurm_apply_about: {leaves: "{{ __slurm_tuning_topology.leaves | default({}) }}"}
    # In check mode, a bare host has no slurm.conf to edit yet.
    __slurm_apply_needed: "{{ __slurm_tuning_head.cluster is defined }}"

- name: Leave munged alone, except on the controllers of a cluster that uses it
  ansible.builtin.meta: end_role
  when: inventory_hostname not in [slurm_tuning_controller] + slurm_tuning_backups or not __slurm_tuning_munge

- name: Give the controllers' munged its threads
  trimtab.hpc.munge_threads:
    threads: "{{ __slurm_tuning_threads }}"
    allow_restart: "{{ not __slurm_tuning_adopted if slurm_tuning_allow_restart in [none, ''] else slurm_tuning_allow_restart }}"
    allow_reload: "{{ trimtab_allow_reload | default(false) }}"
  register: slurm_tuning_munge
