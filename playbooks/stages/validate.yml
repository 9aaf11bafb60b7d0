---
# Only the head node takes part: the other nodes are reached through Slurm.
- name: Prove the cluster with real jobs
  hosts: "{{ (groups.slurm_head | default([]))[:1] or ['!all'] }}"
  gather_facts: false
  become: true
  tags: [validate]
  vars_files: [../vars/cluster.yml]
  vars:
    __tuned: "{{ ([inventory_hostname] + __compute[:1]) | unique }}"
  roles:
    - role: trimtab.hpc.probe
      vars:
        probe_compute_hosts: "{{ __compute }}"
        probe_hook_audits: "{{ [slurm_hooks_controller_audit | default({}), slurm_hooks_node_audit | default({})] | select }}"
        probe_hook_waivers: "{{ slurm_hooks_waive | default([]) }}"
        probe_plan: "{{ slurm_tuning_plan | default({}) }}"
        probe_knobs: "{{ dict(__tuned | zip(__tuned | map('extract', hostvars, ['node_tuning_result', 'knobs']) | map('default', []))) }}"
        probe_pending: "{{ slurm_apply_pending | default([]) + slurm_tuning_munge.pending | default([]) + trimtab_hook_pending | default([]) }}"
