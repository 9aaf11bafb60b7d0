---
# Preflight has found the hosts whose people, shared files or software need any work. Mostly there are none.
- name: Check the hosts against the inventory
  hosts: "{{ groups | trimtab.hpc.site_hosts(hostvars | default({}), 'hosts_to_check') }}"
  gather_facts: false
  become: true
  any_errors_fatal: true
  tags: [provision]
  tasks:
    - name: Stop before any change if a host would refuse
      ansible.builtin.import_role:
        name: trimtab.hpc.cluster
        tasks_from: check.yml
        rolespec_validate: false

# Any change would do this first, but the one to accounting takes in too few hosts for it.
- name: End a change that an earlier run left open
  hosts: ~slurm_(head|compute|login|db)$
  gather_facts: false
  become: true
  tags: [provision, accounts]
  vars_files: [../vars/cluster.yml]
  tasks:
    - name: Go on if no change is open
      ansible.builtin.meta: end_play
      when: ansible_check_mode or not __head_facts.fingerprint.open | default(false)

    - name: Finish or undo it
      ansible.builtin.include_role:
        name: trimtab.hpc.slurm_apply
        rolespec_validate: false
        apply: {tags: [always]}
      vars:
        slurm_apply_controller: "{{ __head }}"
        __slurm_apply_about: {subject: interrupted}

    - name: Look at the cluster as it now is
      trimtab.hpc.cluster_facts:
        controller: true
        path: "{{ __head_facts.slurm.conf | default(omit, true) }}"
      run_once: true
      delegate_to: "{{ __head }}"
      delegate_facts: true

# A task costs time for every host of its play, even where it is skipped. So accounting has a play of its own.
- name: Install Slurm and munge
  hosts: ~slurm_(head|compute|login|db)$
  gather_facts: false
  become: true
  tags: [provision]
  vars_files: [../vars/cluster.yml, ../vars/provision.yml]
  tasks:
    - name: Warn of variables that only provisioning reads
      ansible.builtin.debug:
        msg: "WARNING: this cluster is adopted, so its own files decide, and {{ __unread | join(' and ') }} had no effect."
      vars:
        __names: [slurm_partitions, slurm_node_settings, slurm_cgroup_settings, slurmdbd_settings]
        __unread: "{{ __names | select('in', hostvars[__sample_node]) }}"
      run_once: true
      when: __adopted and __unread | length > 0

    - name: Leave alone packages, holds and keys that are as they should be
      ansible.builtin.meta: end_play
      when: ansible_play_hosts | trimtab.hpc.slurm_installed(groups, hostvars)

    - name: Hold an adopted cluster's Slurm for as long as slurm_version is set
      trimtab.hpc.packages:
        slurm: []
        slurm_version: "{{ slurm_version | default('', true) }}"
      when: __adopted and ansible_facts.trimtab.family is truthy

    - name: Leave the rest of an adopted cluster's packages, and its key, alone
      ansible.builtin.meta: end_play
      when: __adopted

    - name: See that the inventory makes a cluster before anything is installed
      ansible.builtin.import_role:
        name: trimtab.hpc.slurm
        tasks_from: describe.yml
        rolespec_validate: false

    - name: Install the packages
      ansible.builtin.import_role:
        name: trimtab.hpc.slurm_packages
        rolespec_validate: false
      vars:
        slurm_packages_head_version: "{{ __head_facts.slurm_packages.version }}"
        slurm_packages_daemons: >-
          {{ (['slurmctld'] if 'slurm_head' in group_names else [])
             + (['slurmd'] if 'slurm_compute' in group_names else [])
             + (['slurmdbd'] if 'slurm_db' in group_names else []) }}

    - name: Stop if the head or the database host has failed
      ansible.builtin.fail:
        msg: "Slurm cannot be set up without {{ __lost | join(' and ') }}; the cause is above."
      vars:
        __lost: "{{ ansible_play_hosts_all | select('in', [__head, __database]) | reject('in', ansible_play_hosts) }}"
      run_once: true
      when: __lost | length > 0

    - name: Set up munge
      ansible.builtin.import_role:
        name: trimtab.hpc.munge
        rolespec_validate: false
      vars:
        munge_key_host: "{{ __head }}"

- name: Set up people, shared files and software
  hosts: "{{ groups | trimtab.hpc.site_hosts(hostvars | default({})) }}"
  gather_facts: false
  become: true
  tags: [provision]
  tasks:
    - name: Set up the hosts
      ansible.builtin.import_role:
        name: trimtab.hpc.cluster
        rolespec_validate: false

- name: Set up accounting
  hosts: "{{ groups.slurm_db | default(['!all'], true) }}"
  gather_facts: false
  become: true
  tags: [provision]
  vars_files: [../vars/cluster.yml]
  tasks:
    - name: Leave an adopted cluster's accounting alone
      ansible.builtin.meta: end_play
      when: __adopted

    - name: Set up accounting
      ansible.builtin.import_role:
        name: trimtab.hpc.slurmdbd
        rolespec_validate: false
      vars:
        slurmdbd_controller: "{{ __head }}"
        __slurmdbd_must_exist: "{{ __accounting and not trimtab_allow_empty_database | default(false) | bool }}"

# slurm.conf may enforce accounts, and its partitions may name a QOS.
- name: Add the accounts that slurm.conf may need
  hosts: "{{ (groups.slurm_head | default([]))[:1] or ['!all'] }}"
  gather_facts: false
  become: true
  tags: [provision, accounts]
  vars_files: [../vars/cluster.yml, ../vars/provision.yml]
  tasks:
    # Preflight could not ask a database that was stopped, or that is on another server.
    - name: Stop if the accounting database has lost the cluster
      trimtab.hpc.slurm_database:
        step: verify
        path: "{{ __head_facts.slurm.conf }}"
        allow_empty: "{{ trimtab_allow_empty_database | default(false) }}"
      when:
        - __accounting and not __database_is_on_record
        - not __adopted or slurm_accounts | default(none) is not none or __has_members

    - name: Leave accounts alone that are not declared
      ansible.builtin.meta: end_play
      when: >-
        slurm_accounts | default(none) is none and not (__has_members and inventory_hostname in __site.hosts)
        or (__adopted or ansible_check_mode) and not __accounting

    - name: Work out where slurmdbd will be
      ansible.builtin.import_role:
        name: trimtab.hpc.slurm
        tasks_from: describe.yml
        rolespec_validate: false
      when: not __accounting

    - name: Add and change accounts
      trimtab.hpc.slurm_accounts:
        tree: "{{ omit if slurm_accounts | default(none) is none else slurm_accounts }}"
        members: "{{ __site.members | default(omit, true) }}"
        path: "{{ __head_facts.slurm.conf or omit }}"
        allow_lockout: "{{ trimtab_allow_lockout | default(false, true) }}"
        allow_job_loss: "{{ trimtab_allow_job_loss | default(false, true) }}"
        ahead_of: "{{ {} if __accounting else __slurm_site.settings }}"
      register: __slurm_accounts_ahead

- name: Provision Slurm
  hosts: ~slurm_(head|compute|login|db)$
  gather_facts: false
  become: true
  tags: [provision]
  vars_files: [../vars/cluster.yml, ../vars/provision.yml]
  tasks:
    - name: Leave an adopted cluster's files alone
      ansible.builtin.meta: end_play
      when: __adopted

    # So Slurm's daemons first start with their final settings, and the tuning stage has no second change to make.
    - name: Plan the tuning that a new cluster starts with
      ansible.builtin.import_role:
        name: trimtab.hpc.slurm_tuning
        tasks_from: plan.yml
        rolespec_validate: false
      vars:
        slurm_tuning_controller: "{{ __head }}"
        slurm_tuning_cluster_size: "{{ __size }}"
      when: __head_facts.cluster is not defined and 'tune' in __stages_to_run and __compute is subset(ansible_play_hosts)

    - name: Set up Slurm
      ansible.builtin.import_role:
        name: trimtab.hpc.slurm
        rolespec_validate: false
      vars:
        __slurm_apply_about: "{{ {'tuning': slurm_tuning_plan} if __slurm_tuning_planning is not skipped else {} }}"

    - name: Write down which accounting database the cluster is in
      trimtab.hpc.slurm_database:
        step: remember
        cluster: "{{ __head_facts.cluster.settings.ClusterName | lower }}"
        allow_empty: "{{ trimtab_allow_empty_database | default(false) }}"
      run_once: true
      delegate_to: "{{ __database or inventory_hostname }}"
      when: __database in ansible_play_hosts and __accounting and not __database_is_on_record
