---
- name: Tune the hosts and Slurm
  hosts: ~slurm_(head|compute|login|db)$
  gather_facts: false
  become: true
  tags: [tune]
  vars_files: [../vars/cluster.yml]
  tasks:
    - name: Stop if there is no cluster to tune
      ansible.builtin.fail:
        msg: "{{ __head }} has no Slurm yet. Run site.yml, or provision.yml first."
      run_once: true
      when: __head_facts.cluster is not defined and not ansible_check_mode

    # Preflight has checked the variables once. A role would check them again for each host.
    - name: Tune Slurm
      ansible.builtin.import_role:
        name: trimtab.hpc.slurm_tuning
        rolespec_validate: false
      vars:
        slurm_tuning_controller: "{{ __head }}"
        slurm_tuning_backups: "{{ __heads[1:] }}"
        slurm_tuning_compute_hosts: "{{ __compute }}"
        slurm_tuning_cluster_size: "{{ __size }}"
        __slurm_tuning_has_plan: >-
          {{ 'provision' in __stages_to_run and not __adopted and not __slurm_tuning_planning.skipped | default(false)
             and slurm_tuning_plan is defined }}

    - name: Tune the hosts
      ansible.builtin.import_role:
        name: trimtab.hpc.node_tuning
        rolespec_validate: false
      vars:
        node_tuning_profile: "{{ __profile }}"
        node_tuning_cluster_size: "{{ __size }}"
