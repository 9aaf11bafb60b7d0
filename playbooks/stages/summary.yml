---
- name: Sum up
  hosts: ~slurm_(head|compute|login|db)$
  gather_facts: false
  tags: [always]
  vars_files: [../vars/cluster.yml]
  tasks:
    - name: Summary
      ansible.builtin.debug:
        msg: "{{ groups | trimtab.hpc.run_summary(hostvars, ansible_play_hosts) }}"
      run_once: true

    - name: Fail if the probe did
      ansible.builtin.fail:
        msg: "The launch probe failed: {{ probe_launch.reason }}"
      when: probe_launch.status | default('') == 'failed'
