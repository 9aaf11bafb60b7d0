---
# Take chosen nodes out a few at a time, work on each, and prove it with a job before it returns.
# The database host, the controllers and the login hosts are taken one at a time, and only if they are named.
- name: Preflight
  ansible.builtin.import_playbook: stages/preflight.yml
  vars:
    __undoing: true

- name: Maintain the nodes
  hosts: "{{ (groups.slurm_head | default([]))[:1] or ['!all'] }}"
  gather_facts: false
  become: true
  vars_files: [vars/cluster.yml]
  roles:
    - role: trimtab.hpc.maintain
      maintain_compute_hosts: "{{ __compute }}"
      maintain_server_hosts: "{{ groups.slurm_db | default([]) | reject('in', __heads) + __heads | reverse | list }}"
      maintain_login_hosts: "{{ groups.slurm_login | default([]) }}"
