---
- name: Create
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Boot hosts that have Slurm's packages
      ansible.builtin.include_tasks: ../lab/tasks/python.yml
      vars:
        words: tests.lab up --nodes 2 --slurm --release {{ lookup('ansible.builtin.env', 'RELEASE') or 'bookworm' }}
