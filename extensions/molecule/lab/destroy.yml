---
- name: Destroy
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Take the lab down
      ansible.builtin.include_tasks: ../lab/tasks/python.yml
      vars:
        words: tests.lab down
