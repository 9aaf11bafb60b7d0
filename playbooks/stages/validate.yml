---
- name: Prove the cluster with a real job
  hosts: ~slurm_head$
  gather_facts: false
  become: true
  tags: [validate]
  vars_files: [../vars/cluster.yml]
  roles:
    - role: trimtab.hpc.probe
      when: inventory_hostname == __head
