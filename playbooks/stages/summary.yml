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

    - name: Fail if a probe did
      ansible.builtin.fail:
        msg: "{{ probe_result.headline }}"
      when: probe_result.verdict | default('') == 'failed'
