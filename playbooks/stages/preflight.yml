---
- name: Check the inventory first
  ansible.builtin.import_playbook: check_inventory.yml

# Host patterns that start with ~ are regular expressions: they match whichever of the groups exist.
- name: Look at the hosts
  hosts: ~(slurm_(head|compute|login|db)|k8s_admin)$
  gather_facts: false
  become: true
  tags: [always]
  vars_files: [../vars/cluster.yml]
  tasks:
    - name: Find each host's Python and Slurm
      trimtab.hpc.preflight:
        step: facts
        path: "{{ preflight_slurm_conf | default(slurm_conf_path) | default(omit, true) }}"
        controller: "{{ inventory_hostname == __head }}"
        live: "{{ preflight_live | default(false) }}"
        recheck: >-
          {{ (['tune_node', 'munge_threads'] if 'tune' in __stages_to_run else [])
             + (['services'] if 'services' in __stages_to_run else []) }}

    - name: Look at the head node, though --limit leaves it out
      trimtab.hpc.preflight:
        step: facts
        path: "{{ hostvars[__head].slurm_conf_path | default(omit, true) }}"
        controller: true
        live: "{{ preflight_live | default(false) }}"
      run_once: true
      delegate_to: "{{ __head or inventory_hostname }}"
      delegate_facts: true
      when: __head is truthy and __head not in ansible_play_hosts_all

    - name: Stop before any change if a host or a setting is unfit
      trimtab.hpc.preflight:
        step: check
        builds: "{{ not (__undoing | default(false) or preflight_live | default(false) | bool) }}"
        undoing: "{{ __undoing | default(false) }}"
        services: "{{ 'services' in __stages_to_run }}"
      run_once: true
