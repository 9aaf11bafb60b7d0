---
- name: Provision Slurm
  hosts: ~slurm_(head|compute|login|db)$
  gather_facts: false
  become: true
  tags: [provision]
  vars_files: [../vars/cluster.yml]
  vars:
    slurm_controller_hosts: "{{ __heads }}"
    slurm_compute_hosts: "{{ __compute }}"
    slurm_database_host: "{{ __database }}"
  tasks:
    - name: Warn of variables that only provisioning reads
      ansible.builtin.debug:
        msg: "WARNING: this cluster is adopted, so its own files decide, and {{ __unread | join(' and ') }} had no effect."
      vars:
        __names: [slurm_partitions, slurm_node_settings, slurm_cgroup_settings, slurmdbd_settings]
        __unread: "{{ __names | select('in', hostvars[__sample_node]) }}"
      run_once: true
      when: __adopted and __unread | length > 0

    - name: Leave an adopted cluster's packages, key and files alone
      ansible.builtin.meta: end_play
      when: __adopted

    - name: See that the inventory makes a cluster before anything is installed
      ansible.builtin.import_role:
        name: trimtab.hpc.slurm
        tasks_from: describe.yml

    - name: Install the packages
      ansible.builtin.import_role:
        name: trimtab.hpc.slurm_packages
      vars:
        slurm_packages_daemons: >-
          {{ (['slurmctld'] if inventory_hostname in __heads else [])
             + (['slurmd'] if 'slurm_compute' in group_names else [])
             + (['slurmdbd'] if inventory_hostname == __database else []) }}

    - name: Set up munge
      ansible.builtin.import_role:
        name: trimtab.hpc.munge
      vars:
        munge_key_host: "{{ __head }}"

    - name: Set up accounting
      ansible.builtin.include_role:
        name: trimtab.hpc.slurmdbd
      when: inventory_hostname == __database

    - name: Stop if the head or the database host has failed
      ansible.builtin.fail:
        msg: "Slurm cannot be set up without {{ __lost | join(' and ') }}; the cause is above."
      vars:
        __lost: "{{ ansible_play_hosts_all | select('in', [__head, __database]) | reject('in', ansible_play_hosts) }}"
      run_once: true
      when: __lost | length > 0

    - name: Set up Slurm
      ansible.builtin.import_role:
        name: trimtab.hpc.slurm

    - name: Look at the cluster as it now is
      ansible.builtin.import_role:
        name: trimtab.hpc.preflight
        tasks_from: controller.yml
      vars:
        preflight_controller: "{{ __head }}"
