---
- name: Audit the hooks that run on the controller
  trimtab.hpc.prolog_audit:
    hooks: "{{ __slurm_hooks_plan.on_controller }}"
    cluster_size: "{{ __slurm_hooks_cluster.size }}"
    waive: "{{ slurm_hooks_waive }}"
  run_once: true
  delegate_to: "{{ slurm_hooks_controller }}"
  when: __slurm_hooks_plan.on_controller is truthy
  register: slurm_hooks_controller_audit

- name: Audit the hooks that run on the nodes
  trimtab.hpc.prolog_audit:
    hooks: "{{ __slurm_hooks_plan.on_nodes }}"
    cluster_size: "{{ __slurm_hooks_cluster.size }}"
    waive: "{{ slurm_hooks_waive }}"
  run_once: true
  delegate_to: "{{ slurm_hooks_sample_node }}"
  when: __slurm_hooks_plan.on_nodes is truthy
  register: slurm_hooks_node_audit
