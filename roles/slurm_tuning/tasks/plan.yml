---
- name: Plan Slurm's timeouts and limits
  ansible.builtin.set_fact:
    slurm_tuning_plan: >-
      {{ slurm_tuning_cluster_size | trimtab.hpc.slurm_plan(
           __slurm_tuning_head.slurm.release,
           current=__slurm_tuning_head.cluster.settings | default({}),
           overrides=slurm_tuning_settings,
           flags=slurm_tuning_flags,
           own_flags=__slurm_tuning_head.cluster.own_flags | default([]),
           largest_shard=slurm_tuning_largest_shard,
           liveness={'load_size': liveness_load_size | default(none), 'load_rate': liveness_load_rate | default(none),
                     'stall': liveness_stall | default(none), 'max_window': liveness_max_window | default(none)}) }}
  run_once: true
  register: __slurm_tuning_planning
