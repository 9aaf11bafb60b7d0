---
# Download the services' Python libraries for hosts with no internet. Then set trimtab_wheelhouse to the folder.
#   ansible-playbook trimtab.hpc.wheelhouse -e wheelhouse_dir=$PWD/wheels -e wheelhouse_python=3.9
- name: Build a wheelhouse
  hosts: localhost
  gather_facts: false
  vars:
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
    __machine: "{{ wheelhouse_machine | default('x86_64') }}"
    __tools: "{{ __scratch.path }}/bin"
  vars_files:
    - ../roles/tagger/defaults/main.yml
    - ../roles/cordoner/defaults/main.yml
  tasks:
    - name: Require an ansible-core that we support
      ansible.builtin.import_tasks: tasks/require_ansible.yml

    - name: Require the folder and the hosts' Python version
      ansible.builtin.assert:
        that:
          - wheelhouse_dir | default('') is abs
          - wheelhouse_python | default('') | string is match('3\.[0-9]{1,2}$')
        fail_msg: Give -e wheelhouse_dir=/an/absolute/path and the hosts' Python, such as -e wheelhouse_python=3.11
        quiet: true

    - name: Make a scratch folder
      ansible.builtin.tempfile:
        state: directory
      register: __scratch

    - name: Resolve and download
      block:
        # pip resolves for the Python that runs it, whatever --python-version says. uv resolves for any.
        - name: Install the resolver
          ansible.builtin.pip:
            name: [uv, pip]
            virtualenv: "{{ __scratch.path }}"
            virtualenv_command: "{{ ansible_playbook_python | quote }} -m venv"

        - name: Resolve the versions for the hosts' Python
          ansible.builtin.command:
            argv:
              - "{{ __tools }}/uv"
              - pip
              - compile
              - "-"
              - "--python={{ __tools }}/python"
              - "--python-version={{ wheelhouse_python }}"
              - "--python-platform={{ __machine }}-manylinux2014"
              - "--only-binary=:all:"
              - --no-cache
              - "--output-file={{ __scratch.path }}/pinned.txt"
            stdin: "{{ (['pip'] + tagger_requirements + cordoner_requirements) | join('\n') }}"
          changed_when: true

        - name: Download the wheels
          ansible.builtin.command:
            argv:
              - "{{ __tools }}/pip"
              - download
              - --no-deps
              - "--only-binary=:all:"
              - "--python-version={{ wheelhouse_python }}"
              - "--platform=manylinux2014_{{ __machine }}"
              - "--requirement={{ __scratch.path }}/pinned.txt"
              - "--dest={{ wheelhouse_dir }}"
          register: __download
          changed_when: "'Saved ' in __download.stdout"
      always:
        - name: Remove the scratch folder
          ansible.builtin.file:
            path: "{{ __scratch.path }}"
            state: absent
