---
- name: Launch a job across the idle nodes
  trimtab.hpc.slurm_probe:
    path: "{{ ansible_facts.trimtab.slurm.conf or omit }}"
    partition: "{{ probe_partition or omit }}"
    account: "{{ probe_account or omit }}"
    reservation: "{{ probe_reservation or omit }}"
    user: "{{ probe_user or omit }}"
    max_nodes: "{{ probe_max_nodes | int or omit }}"
    timeout: "{{ probe_timeout }}"
  register: probe_launch
  # The summary comes first, and then fails the play.
  failed_when: probe_launch.status is not defined
