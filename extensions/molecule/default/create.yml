---
- name: Create
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Boot bare hosts
      ansible.builtin.include_tasks: ../lab/tasks/python.yml
      vars:
        words: tests.lab up --nodes 2 --release {{ lookup('ansible.builtin.env', 'RELEASE') or 'bookworm' }}
