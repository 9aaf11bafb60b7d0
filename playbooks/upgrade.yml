---
# Take the cluster to slurm_version while its jobs run. With --check it plans and rehearses, and stops there.
- name: Check the inventory first
  ansible.builtin.import_playbook: stages/check_inventory.yml
  vars:
    __needs_head: true

- name: Plan and rehearse
  hosts: ~slurm_(head|compute|login|db)$
  gather_facts: false
  become: true
  vars_files: [vars/cluster.yml, vars/upgrade.yml]
  tasks:
    - name: Stop unless the inventory says where to go
      ansible.builtin.fail:
        msg: >-
          {{ 'upgrade_at_once must be at least 1.' if slurm_version | default('', true) else
             'Set slurm_version to the release to upgrade to, as in slurm_version: "25.11".' }}
      run_once: true
      when: slurm_version | default('', true) is falsy or upgrade_at_once | default(1) | int < 1

    - name: Find each host's Python and Slurm
      trimtab.hpc.preflight: &look
        step: facts
        path: "{{ slurm_conf_path | default(omit, true) }}"
        controller: "{{ inventory_hostname == __head }}"

    - name: Stop if another upgrade is under way
      trimtab.hpc.slurm_upgrade:
        step: check_lease
        take_over: "{{ __dead_runs }}"
      when: inventory_hostname == __head
      any_errors_fatal: true

    # On a host whose packages are half replaced, Slurm's commands may not run, and so there are no facts.
    - name: Finish what an earlier run has left
      trimtab.hpc.slurm_upgrade:
        step: resume
        take_over: "{{ __dead_runs }}"
      when: ansible_facts.preflight_refusal | default('', true) is truthy or 'unfinished_upgrade' in ansible_facts.trimtab.parts
      any_errors_fatal: true
      register: __resumed

    - name: Look at such a host again
      trimtab.hpc.preflight: *look
      when: __resumed is not skipped

    - name: Keep its report, which that look has dropped
      ansible.builtin.set_fact:
        trimtab_report_resumed: "{{ __resumed.ansible_facts.trimtab_report_upgrade }}"
      when: __resumed.ansible_facts is defined

    - name: Stop before any change if a host or a setting is unfit
      trimtab.hpc.preflight:
        step: check
        builds: false
        services: false
      run_once: true

    - name: Keep other upgrades out
      trimtab.hpc.slurm_upgrade:
        step: take_lease
        take_over: "{{ __dead_runs }}"
      when: inventory_hostname == __head
      any_errors_fatal: true

    - name: Fetch the packages, and try the new programs on copies of the data
      trimtab.hpc.slurm_upgrade:
        step: prepare
        source: "{{ slurm_package_source | default('', true) }}"
        key: "{{ slurm_package_key | default('', true) }}"
        given:
          version: "{{ slurm_version | string }}"
          conf: "{{ __conf }}"
          is_head: "{{ inventory_hostname == __head }}"
          cluster: "{{ __head_facts.cluster.settings.ClusterName | default('') }}"
          head_version: "{{ __head_facts.slurm.release | default('') }}"
          extra_packages: "{{ __packages.split(',') | select | list if __packages is string else __packages }}"
          folder: "{{ upgrade_dir | default('', true) }}"
          rehearse: "{{ upgrade_rehearse | default(true) | bool }}"
          allow_reload: "{{ trimtab_allow_reload | default(false) | bool }}"
      vars:
        __packages: "{{ upgrade_packages | default([], true) }}"
      register: __prepared

    - name: Make the plan
      trimtab.hpc.slurm_upgrade:
        step: plan
        given:
          version: "{{ slurm_version | string }}"
          at_once: "{{ upgrade_at_once | default(20) | int }}"
      run_once: true
      register: __planned

    - name: Remove the packages, if they will not be needed
      trimtab.hpc.slurm_upgrade:
        step: tidy
        given: {has_run: false}
      when: ansible_check_mode or __planned.plan.problems | length > 0

    - name: Let other upgrades in, if this one cannot go on
      trimtab.hpc.slurm_upgrade:
        step: release_lease
      when: inventory_hostname == __head and __planned.plan.problems | length > 0

    - name: Stop if something stands in the way
      ansible.builtin.fail:
        msg: "{{ (__planned.plan.problems + ['This run has upgraded nothing.']) | join('\n') }}"
      run_once: true
      when: __planned.plan.problems | length > 0

    - name: Say what is to be done
      ansible.builtin.debug:
        msg: "{{ __plan.lines }}"
      run_once: true
      when: __plan.lines | length > 0

    - name: Tell the summary what would change
      ansible.builtin.set_fact:
        trimtab_report_upgrade:
          changed: ["Slurm {{ __prepared.survey.old }} to {{ __prepared.survey.new }}"]
          restarted: "{{ __prepared.survey.daemons }}"
      when: ansible_check_mode and __prepared.survey.new is truthy

# The turns of the database host and the head also make copies there, while their daemons are stopped.
- name: Back the cluster up, if there is a folder for that
  ansible.builtin.import_playbook: backup.yml
  when:
    - backup_dir is defined and not ansible_check_mode
    - hostvars[groups.slurm_head[0]].__planned.plan.head_is_due

- name: Begin
  hosts: "{{ '~slurm_(head|compute|login|db)$' if __plan.turns and not ansible_check_mode else '!all' }}"
  gather_facts: false
  become: true
  any_errors_fatal: true
  vars_files: [vars/cluster.yml, vars/upgrade.yml]
  tasks:
    - name: Look at the controller again, as a backup keeps only what it needs of the facts
      trimtab.hpc.cluster_facts:
        path: "{{ __conf }}"
        controller: true
      when: backup_dir is defined and inventory_hostname == __head

    - name: Note what works now
      trimtab.hpc.slurm_upgrade:
        step: begin
        given: "{{ __probe | combine({'conf': __conf, 'head_is_due': __plan.head_is_due, 'busy': __busy}) }}"
      when: inventory_hostname == __head
      register: __begun_here

    - name: Give the nodes the time for their turns
      ansible.builtin.include_role:
        name: trimtab.hpc.slurm_apply
      vars:
        slurm_apply_controller: "{{ __head }}"
        slurm_apply_settings: "{{ __begun.settings }}"
      when: __begun.settings | length > 0

- name: Upgrade
  hosts: "{{ __plan.turns | flatten if __plan.turns and not ansible_check_mode else '!all' }}"
  serial: "{{ __plan.turns | map('length') | list or [1] }}"
  gather_facts: false
  become: true
  any_errors_fatal: true
  vars_files: [vars/cluster.yml, vars/upgrade.yml]
  tasks:
    - name: Stop the backup controllers
      trimtab.hpc.slurm_upgrade:
        step: stand_down
      delegate_to: "{{ item }}"
      loop: "{{ __heads[1:] | select('in', __plan.turns | flatten) if inventory_hostname == __head else [] }}"

    - name: Keep new jobs off the nodes
      trimtab.hpc.slurm_upgrade:
        step: reserve
        given:
          conf: "{{ __head_facts.slurm.conf }}"
          nodes: "{{ __nodes }}"
      run_once: true
      delegate_to: "{{ __head }}"
      when: __nodes | length > 0
      register: __reserved

    # The run has to tidy up also if the work is killed, or the host is lost.
    - name: Install the new Slurm and start it
      trimtab.hpc.slurm_upgrade:
        step: take_turn
        given: "{{ __probe | combine(__given) }}"
      vars:
        __node: "{{ __plan.node_names[inventory_hostname] | default('') }}"
        __given:
          version: "{{ slurm_version | string }}"
          user: "{{ __begun.user }}"
          node: "{{ __node }}"
          batch: "{{ __nodes }}"
          reached: "{{ __reserved.before_turn.reached[__node] | default([]) }}"
          allow_job_loss: "{{ trimtab_allow_job_loss | default(false) | bool }}"
      register: __turn
      ignore_errors: true
      ignore_unreachable: true

    - name: Start the database host's other daemons, which have waited for the controller
      trimtab.hpc.slurm_upgrade:
        step: rejoin
        given: {conf: "{{ hostvars[item].ansible_facts.trimtab.slurm.conf or '' }}"}
      delegate_to: "{{ item }}"
      loop: "{{ __plan.databases | intersect(__compute + __heads[1:]) if inventory_hostname == __head else [] }}"
      when: __turn.registers is defined

    - name: Prove it
      trimtab.hpc.slurm_upgrade:
        step: prove
        given: "{{ __probe | combine(__on_head, {'is_server': __is_server, 'registers': __registers, 'busy': __busy}) }}"
      vars:
        __is_server: "{{ inventory_hostname in [__head] + __plan.databases }}"
        __registers: "{{ __turns | map(attribute='registers') | combine }}"
      run_once: true
      delegate_to: "{{ __head }}"
      when: __turns | selectattr('registers', 'undefined') | length == 0
      register: __proof

    - name: Go back, where that loses nothing
      trimtab.hpc.slurm_upgrade:
        step: go_back
      when: __proof.failure is defined
      register: __retreat

    - name: Note what failed
      ansible.builtin.set_fact:
        __failure: "{{ [__ended, __proof, __retreat] | selectattr('failure', 'defined') | map(attribute='failure') | join('\n') }}"
      vars:
        __ended: "{{ {'failure': __cut_short} if __turn is failed or __turn is unreachable else __turn }}"
        __cut_short: its turn was cut short, and its daemons may be stopped. Run playbooks/upgrade.yml again, which first finishes it.

    - name: Tell the summary of a turn that was cut short
      ansible.builtin.set_fact:
        trimtab_report_cut_short: {changed: ["Slurm {{ __prepared.survey.old }} to {{ __prepared.survey.new }}, unfinished"]}
      when: __turn is failed or __turn is unreachable

    - name: Return the nodes that the failure has taken out of service
      trimtab.hpc.slurm_upgrade:
        step: restore_service
        given: "{{ __on_head }}"
      run_once: true
      delegate_to: "{{ __head }}"
      # After a turn that was cut short, a slurmd may be stopped, so its nodes stay reserved.
      when: __is_last_turn and __nodes | length > 0 and __turns | select('failed') | length + __turns | select('unreachable') | length == 0

    - name: Take no further host after a failure
      ansible.builtin.meta: end_play
      when: __is_last_turn

- name: Finish
  hosts: "{{ '!all' if ansible_check_mode else '~slurm_(head|compute|login|db)$' }}"
  gather_facts: false
  become: true
  vars_files: [vars/cluster.yml, vars/upgrade.yml]
  tasks:
    - name: Collect the failures
      ansible.builtin.set_fact:
        __failures: >-
          {{ dict(__taken | zip(__taken | map('extract', hostvars, '__failure') | map('default', ''))) | dict2items | selectattr('value') }}
      vars:
        __taken: "{{ __plan.turns | flatten }}"
      run_once: true

    - name: Hold Slurm's packages, and remove those that were fetched
      trimtab.hpc.slurm_upgrade:
        step: tidy
        given:
          has_run: true
          has_succeeded: "{{ __failures | length == 0 }}"
          is_head: "{{ inventory_hostname == __head }}"
          version: "{{ slurm_version | string }}"
          conf: "{{ __conf }}"
      register: __tidied

    - name: Look at the hosts again
      trimtab.hpc.cluster_facts:
        path: "{{ __conf or omit }}"
        controller: "{{ inventory_hostname == __head }}"
      when: hostvars[__head].__tidied.settings is defined or (inventory_hostname == __head and __failures | length == 0)

    - name: Put SlurmdTimeout back
      ansible.builtin.include_role:
        name: trimtab.hpc.slurm_apply
      vars:
        slurm_apply_controller: "{{ __head }}"
        slurm_apply_settings: "{{ hostvars[__head].__tidied.settings }}"
      when: hostvars[__head].__tidied.settings | default({}) | length > 0

    - name: Drop the record of it
      trimtab.hpc.slurm_upgrade:
        step: forget_timeout
        given: {conf: "{{ __conf }}"}
      when: __tidied.settings is defined

    - name: Let other upgrades in
      trimtab.hpc.slurm_upgrade:
        step: release_lease
      when: inventory_hostname == __head

- name: Summary
  ansible.builtin.import_playbook: stages/summary.yml

- name: Report a failure
  hosts: "{{ '!all' if ansible_check_mode else '~slurm_(head|compute|login|db)$' }}"
  gather_facts: false
  tasks:
    - name: Say where the upgrade stopped
      ansible.builtin.fail:
        msg: |-
          {% for failure, hosts in __failures | groupby('value') %}
          The upgrade stopped at {{ hosts | map(attribute='key') | join(', ') }}: {{ failure }}
          {% endfor %}
      run_once: true
      when: __failures | length > 0
