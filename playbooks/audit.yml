---
# Say what site.yml would change and what is risky. This changes nothing.
- name: Preflight
  ansible.builtin.import_playbook: stages/preflight.yml
  vars:
    preflight_live: true
    __stages: [tune, services]

- name: Audit the cluster
  hosts: ~slurm_(head|compute|login|db)$
  gather_facts: false
  become: true
  vars_files: [vars/cluster.yml]
  tasks:
    - name: Stop if there is no cluster to audit
      ansible.builtin.fail:
        msg: "{{ __head }} has no Slurm. To see what site.yml would install, run it with --check --diff."
      run_once: true
      when: __head_facts.cluster is not defined

    - name: Plan Slurm's settings
      ansible.builtin.import_role:
        name: trimtab.hpc.slurm_tuning
        tasks_from: plan.yml
      vars:
        slurm_tuning_controller: "{{ __head }}"
        slurm_tuning_cluster_size: "{{ __size }}"

    - name: Compare munged's threads with the plan
      trimtab.hpc.munge_threads:
        threads: "{{ slurm_tuning_munge_threads or slurm_tuning_plan.munge_threads }}"
      when: inventory_hostname in __heads and __head_facts.cluster.uses_munge
      register: audit_munge
      check_mode: true
      diff: false
      changed_when: false

    - name: Compare the hosts with their profiles
      ansible.builtin.import_role:
        name: trimtab.hpc.node_tuning
      vars:
        node_tuning_profile: "{{ __profile }}"
        node_tuning_cluster_size: "{{ __size }}"
        node_tuning_preview: true

    - name: Read the site's hooks
      ansible.builtin.import_role:
        name: trimtab.hpc.slurm_hooks
        tasks_from: audit.yml
      vars:
        slurm_hooks_controller: "{{ __head }}"
        slurm_hooks_sample_node: "{{ __sample_node }}"

    - name: Run the checks that need no job
      ansible.builtin.import_role:
        name: trimtab.hpc.probe
        tasks_from: observe.yml
      vars:
        probe_audit: true
        probe_visit_hosts: "{{ ansible_play_hosts }}"
      when: inventory_hostname == __head

    - name: Take their readings on the other hosts
      ansible.builtin.import_role:
        name: trimtab.hpc.probe
        tasks_from: visit.yml
      vars:
        probe_head: "{{ __head }}"

    - name: Audit
      ansible.builtin.debug:
        msg: "{{ groups | trimtab.hpc.audit_report(hostvars, ansible_play_hosts) }}"
      run_once: true
