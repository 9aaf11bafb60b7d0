---
# With no index, pip succeeds only if everything is there already.
- name: See whether the virtualenv is complete
  ansible.builtin.command:
    argv: "{{ [service_venv_path ~ '/bin/python', '-I', '-m'] + __service_venv_probe + service_venv_requirements }}"
  vars:
    __service_venv_probe: [pip, install, --isolated, --no-index]
  environment:
    PIP_CONFIG_FILE: /dev/null
  register: __service_venv_libraries
  changed_when: false
  failed_when: false
  check_mode: false

- name: Note whether the virtualenv changes
  ansible.builtin.set_fact:
    service_venv_changed: "{{ __service_venv_libraries.rc != 0 }}"

- name: Report that the virtualenv would be built
  ansible.builtin.debug:
    msg: "{{ service_venv_path }} would get {{ service_venv_requirements | join(' and ') }}."
  changed_when: true
  when: service_venv_changed and ansible_check_mode

- name: Build the virtualenv
  ansible.builtin.include_tasks: build.yml
  when: service_venv_changed and not ansible_check_mode
