---
# Write a Containerfile and the trimtab command to a folder, to build the image for the Helm chart from.
#   ansible-playbook trimtab.hpc.cordoner_image -e cordoner_image_dir=$PWD/image
- name: Prepare the cordoner's image
  hosts: localhost
  gather_facts: false
  vars:
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  tasks:
    - name: Require an ansible-core that we support
      ansible.builtin.import_tasks: tasks/require_ansible.yml

    - name: Require the folder
      ansible.builtin.assert:
        that: cordoner_image_dir | default('') is abs
        fail_msg: Give -e cordoner_image_dir=/an/absolute/path
        quiet: true

    - name: Fill the folder
      ansible.builtin.include_role:
        name: trimtab.hpc.cordoner
        tasks_from: image.yml
      vars:
        __cordoner_manifests: "{{ cordoner_image_dir }}"
        cordoner_guard: true
