---
# Bring the controller back from an archive of backup.yml's, on a head node with the old one's name and address.
- name: Front door
  ansible.builtin.import_playbook: stages/front_door.yml
  vars:
    __needs_head: true

- name: See what a restore would do
  hosts: ~slurm_(head|compute|login|db)$
  gather_facts: false
  become: true
  vars_files: [vars/cluster.yml, vars/backup.yml]
  tasks:
    - name: Verify the archive
      trimtab.hpc.slurm_backup:
        step: open
        folder: "{{ __folder }}"
      run_once: true
      register: __opened

    # With no slurm_conf_path, as a new head lacks that file.
    - name: Find each host's Python and Slurm
      trimtab.hpc.preflight:
        step: visit
      ignore_unreachable: true
      register: __visit

    - name: Ask each host for its jobs, and whether a controller answers
      trimtab.hpc.slurm_backup:
        step: sight
        given:
          cluster: "{{ __opened.cluster | combine({'running': {}}) }}"
          keeps_accounts: "{{ inventory_hostname == __keeper and 'database.sql.gz' in __opened.parts }}"
      when: __visit is reachable and ansible_facts.trimtab is defined
      register: __sight

    - name: Work out what it would end and replace
      trimtab.hpc.slurm_backup:
        step: plan
        given:
          parts: "{{ __opened.parts }}"
          head: "{{ __head }}"
          database: "{{ __keeper }}"
          id_gap: "{{ restore_id_gap | default(100000) | int }}"
          old_state: "{{ restore_state | default(true) | bool }}"
          old_database: "{{ restore_database | default(false) | bool }}"
      run_once: true
      register: __planned

    - name: Ask for consent
      ansible.builtin.fail:
        msg: |-
          Restoring {{ __opened.archive }} would:
          - {{ __planned.plan.harm | join(__next_item) }}
          If that is meant, run again with -e restore_confirm=true. Nothing was changed.
      vars:
        __next_item: "\n- "
      run_once: true
      when: __planned.plan.harm | length > 0 and not restore_confirm | default(false) | bool

    - name: Say what was done, and what to do next
      ansible.builtin.debug:
        msg: "{{ ['Would restore ' ~ __opened.archive] + __planned.plan.harm | map('regex_replace', '^', 'Would ') }}"
      changed_when: true
      run_once: true
      when: ansible_check_mode

- name: Restore
  hosts: "{{ ['!all'] if ansible_check_mode else (groups.slurm_head | default([]))[:1] + groups.slurm_db | default([]) }}"
  gather_facts: false
  become: true
  any_errors_fatal: true
  vars_files: [vars/cluster.yml, vars/backup.yml]
  vars:
    __is_head: "{{ inventory_hostname == __head }}"
    __has_database: "{{ inventory_hostname == __keeper and 'database.sql.gz' in __opened.parts }}"
    __is_lost: "{{ __is_head or __has_database and __sight.found.clusters is none }}"
  tasks:
    - name: Keep site.yml from starting an empty controller until the state is back
      ansible.builtin.copy:
        content: "A restore by Trimtab has begun and not ended. Only this file's presence counts.\n"
        dest: /etc/trimtab-restoring
        mode: "0644"
      when: __is_head

    - name: Install the packages
      ansible.builtin.include_role:
        name: trimtab.hpc.slurm_packages
        rolespec_validate: false
      vars:
        slurm_packages_daemons: >-
          {{ ['slurmctld'] * __is_head + ['slurmd'] * (__is_head and __planned.plan.is_node) + ['slurmdbd'] * __has_database }}
      when: __opened.cluster.provisioned and __is_lost

    - name: Set up MariaDB
      ansible.builtin.include_role:
        name: trimtab.hpc.slurmdbd
        tasks_from: mariadb.yml
        rolespec_validate: false
      when: __opened.cluster.provisioned and __is_lost and __has_database and __opened.parts['database.sql.gz'].local

    - name: Put the files and the keys back
      trimtab.hpc.slurm_backup:
        step: files
        folder: "{{ __opened.archive }}"
        part: "{{ 'head' if __is_head or 'accounting.tar.gz' not in __opened.parts else 'accounting' }}.tar.gz"
        given:
          cluster: "{{ __opened.cluster }}"
          is_head: "{{ __is_head }}"
      when: __is_lost

    - name: Put the accounting database back, unless it has survived
      trimtab.hpc.slurm_backup:
        step: database
        folder: "{{ __opened.archive }}"
        part: "{{ 'database.sql.gz' if __planned.plan.loads_database else omit }}"
        given:
          cluster: "{{ __opened.cluster }}"
          accounting: "{{ __opened.parts['database.sql.gz'].conf }}"
          born: "{{ __opened.parts['database.sql.gz'].born }}"
          confirmed: "{{ restore_confirm | default(false) | bool }}"
          even_so: "{{ restore_database | default(false) | bool }}"
      when: __has_database
      register: __loaded

    - name: Hold the queued jobs, move the job ids on, and start the controller
      trimtab.hpc.slurm_backup:
        step: state
        folder: "{{ __opened.archive }}"
        part: head.tar.gz
        given:
          cluster: "{{ __opened.cluster }}"
          plan: "{{ __planned.plan }}"
      when: __is_head
      register: __state

    - name: See that the nodes register and that a user's job runs
      trimtab.hpc.slurm_backup:
        step: prove
        given:
          cluster: "{{ __opened.cluster }}"
          nodes: "{{ __planned.plan.serving }}"
          probe_user: "{{ probe_user | default('') }}"
          probe_account: "{{ probe_account | default('') }}"
          probe_partition: "{{ probe_partition | default('') }}"
      when: __is_head
      register: __proof

    - name: Say what was done, and what to do next
      ansible.builtin.debug:
        msg: >-
          {{ ['Restored ' ~ __opened.archive] + hostvars[__keeper].__loaded.found.lines | default([]) + __state.found.lines
             + __proof.found.warnings | map('regex_replace', '^', 'Warning: ')
             + ["Next: run site.yml, which tunes the new host and installs Trimtab's services again."] }}
      when: __is_head
