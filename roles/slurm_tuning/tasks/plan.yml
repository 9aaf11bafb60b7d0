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
           largest_shard=slurm_tuning_largest_shard) }}
  run_once: true
