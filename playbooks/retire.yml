---
# Take the hosts of the group slurm_retired out of the cluster. Their packages stay.
- name: Preflight
  ansible.builtin.import_playbook: stages/preflight.yml
  vars:
    __undoing: true

- name: Drain the hosts to retire
  hosts: "{{ groups.slurm_head[:1] | default(['!all']) + groups.slurm_retired | default([]) }}"
  gather_facts: false
  become: true
  vars_files: [vars/cluster.yml, vars/retire.yml]
  tasks:
    - name: Stop unless the inventory says whom to retire
      ansible.builtin.fail:
        msg: >-
          Move each host to retire from its groups to the group slurm_retired.
          {{ __still_listed | join(', ') ~ ' is in both.' if __still_listed else 'That group is empty.' }}
      run_once: true
      when: __retiring | length == 0 or __still_listed | length > 0

    # A host that has died is retired too, as far as the cluster is concerned.
    - name: Find each one's Python and Slurm
      trimtab.hpc.preflight:
        step: facts
        path: "{{ slurm_conf_path | default(omit, true) }}"
      when: inventory_hostname != __head
      ignore_unreachable: true

    - name: Drain their nodes
      trimtab.hpc.slurm_retire:
        step: drain
        names: "{{ __retiring_names }}"
        path: "{{ __head_facts.slurm.conf }}"
        wait: "{{ retire_wait | default('0') }}"
      run_once: true
      delegate_to: "{{ __head }}"
      delegate_facts: true

- name: Provision
  ansible.builtin.import_playbook: stages/provision.yml

- name: Remove Slurm from the retired hosts
  hosts: slurm_retired
  gather_facts: false
  become: true
  vars_files: [vars/cluster.yml, vars/retire.yml]
  tasks:
    - name: Check that Slurm no longer lists the retired hosts
      trimtab.hpc.slurm_retire:
        step: verify
        names: "{{ __retiring_names }}"
        path: "{{ __head_facts.slurm.conf }}"
      run_once: true
      delegate_to: "{{ __head }}"
      when: not __adopted

    - name: Remove the services and the trimtab command
      trimtab.hpc.services:
        state: absent

    - name: Open it to logins again
      trimtab.hpc.pam_slurm_adopt:
        state: absent

    - name: Put the kernel and the NICs back
      trimtab.hpc.tune_node:
        state: absent

    - name: Put munged's threads back
      trimtab.hpc.munge_threads:
        state: absent

    - name: Stop Slurm, and remove its files and the munge key
      trimtab.hpc.slurm_retire:
        step: leave
        names: "{{ __head_facts.fingerprint.controllers }}"
      when: not __adopted

    - name: Say what is left to do
      ansible.builtin.set_fact:
        trimtab_report_retire:
          next: ["This cluster is adopted, so take {{ __retiring_names | join(', ') }} out of slurm.conf, and stop its daemons."]
      run_once: true
      delegate_to: "{{ __head }}"
      delegate_facts: true
      when: __adopted

- name: Summary
  ansible.builtin.import_playbook: stages/summary.yml
