---
- name: Look for Python 3.9 or later
  ansible.builtin.raw: "sh -c {{ lookup('ansible.builtin.file', 'find-python.sh') | quote }} sh {{ __preflight_words }}"
  register: __preflight_python
  check_mode: false
  changed_when: false

- name: Use that Python
  ansible.builtin.set_fact:
    ansible_python_interpreter: "{{ __preflight_found[0] }}"  # noqa: var-naming[no-role-prefix]
  when: __preflight_found | length > 0

- name: Refuse a host without one
  ansible.builtin.set_fact:
    preflight_refusal: >-
      needs Python 3.9 or later, and {{ __preflight_old | unique | join(', ') or 'none was found' }}.
      Install one, and name it in ansible_python_interpreter if it is not on PATH
  when: __preflight_found | length == 0

- name: Look at the hosts
  when: preflight_refusal is not defined
  block:
    - name: Gather this host's facts
      trimtab.hpc.cluster_facts:
        path: "{{ preflight_slurm_conf or omit }}"
        controller: "{{ inventory_hostname == preflight_controller }}"
        live: "{{ preflight_live }}"
  rescue:
    - name: Refuse a host that cannot be read
      ansible.builtin.set_fact:
        preflight_refusal: "{{ ansible_failed_result.msg }}"

- name: Gather the controller's facts, though --limit leaves it out
  ansible.builtin.include_tasks: controller.yml
  run_once: true
  when: preflight_controller | length > 0 and preflight_controller not in ansible_play_hosts_all
