---
- name: Set a cluster up by hand
  hosts: all
  gather_facts: false
  vars:
    ansible_python_interpreter: /usr/bin/python3
  tasks:
    - name: Copy the site's files
      ansible.builtin.copy:
        src: "{{ item }}"
        dest: /etc/slurm/
        mode: "{{ '0755' if item.endswith('.sh') else '0644' }}"
      loop: [slurm.conf, timeouts.conf, nodes.conf, cgroup.conf, prolog.sh, admit.sh]

    - name: Start Slurm
      ansible.builtin.systemd_service:
        name: "{{ 'slurmctld' if inventory_hostname == 'head' else 'slurmd' }}"
        state: started

    - name: Keep a copy, to hold the revert against
      ansible.builtin.command:
        cmd: cp --archive /etc/slurm /root/slurm-as-found
        creates: /root/slurm-as-found
