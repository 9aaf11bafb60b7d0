---
# Host patterns that start with ~ are regular expressions: they match whichever of the groups exist.
- name: Check the inventory
  hosts: localhost
  gather_facts: false
  tags: [always]
  tasks:
    - name: Stop if it is empty or contradicts itself
      ansible.builtin.fail:
        msg: "{{ __problems | join('\n') }}"
      vars:
        __problems: "{{ groups | trimtab.hpc.preflight_problems(hostvars) }}"
      when: __problems | length > 0

- name: Look at the hosts
  hosts: ~(slurm_(head|compute|login|db)|k8s_admin)$
  gather_facts: false
  become: true
  tags: [always]
  vars_files: [../vars/cluster.yml]
  roles:
    - role: trimtab.hpc.preflight
      preflight_controller: "{{ __head }}"
  post_tasks:
    - name: Stop before any change if a host or a setting is unfit
      ansible.builtin.fail:
        msg: "{{ __problems | join('\n') }}"
      vars:
        __problems: "{{ groups | trimtab.hpc.preflight_problems(hostvars, surveyed=true) }}"
      run_once: true
      when: __problems | length > 0
