---
# Run this while the trimtab command is still installed.
- name: See what is left of the cordoner
  ansible.builtin.command:
    argv: "{{ ['ls', '-d', __cordoner_venv, __cordoner_unit, __cordoner_kubeconfig, __cordoner_manifests] }}"
  register: __cordoner_left
  changed_when: false
  failed_when: __cordoner_left.rc | default(-1) not in [0, 1, 2]
  check_mode: false

- name: Remove the cordoner
  when: __cordoner_left.stdout_lines is truthy
  vars:
    __cordoner_connected: "{{ __cordoner_kubeconfig in __cordoner_left.stdout_lines and not (cordoner_cluster_gone | bool) }}"
    __cordoner_in_cluster: false
  block:
    - name: Rehearse removing the service account, while the service still runs
      ansible.builtin.include_tasks:
        file: access.yml
        apply:
          check_mode: true
          diff: false
      vars:
        ansible_python_interpreter: "{{ __cordoner_python }}"
        __cordoner_state: absent
      when: __cordoner_connected and not ansible_check_mode

    - name: Stop the cordoner
      ansible.builtin.systemd_service:
        name: "{{ __cordoner_name }}"
        state: stopped
        enabled: false
      when: __cordoner_unit in __cordoner_left.stdout_lines

    # As the admin: an earlier run may have removed the service account. If this fails, the next run tries again.
    - name: Lift our cordons
      ansible.builtin.command:
        argv: >-
          {{ [__cordoner_python, '-I', __cordoner_command, 'cordoner', 'release',
              '--kubeconfig=' ~ cordoner_admin_kubeconfig, '--context=' ~ cordoner_admin_context]
             + (['--dry-run'] if ansible_check_mode else []) }}
        expand_argument_vars: false
      register: __cordoner_released
      changed_when: __cordoner_released.stdout is truthy
      check_mode: false
      when: __cordoner_connected

    - name: Remove the service account
      ansible.builtin.include_tasks: access.yml
      vars:
        ansible_python_interpreter: "{{ __cordoner_python }}"
        __cordoner_state: absent
      when: __cordoner_connected

    - name: Warn that what you applied is still in the cluster
      ansible.builtin.debug:
        msg: >-
          WARNING: the role removes only the rendered files. If you applied them, delete the workload named
          {{ __cordoner_name }} and run `trimtab cordoner release`; docs/cordoner.md has the commands.
      when: __cordoner_manifests in __cordoner_left.stdout_lines

    - name: Remove the cordoner's files
      ansible.builtin.file:
        path: "{{ item }}"
        state: absent
      loop:
        - "{{ __cordoner_unit }}"
        - "{{ __cordoner_config }}"
        - "{{ __cordoner_kubeconfig }}"
        - "{{ __cordoner_manifests }}"

    - name: Have systemd forget the unit
      ansible.builtin.systemd_service:
        daemon_reload: true
      when: __cordoner_unit in __cordoner_left.stdout_lines

    - name: Remove the cordoner's user
      ansible.builtin.user:
        name: "{{ __cordoner_name }}"
        state: absent

    - name: Remove the cordoner's group
      ansible.builtin.group:
        name: "{{ __cordoner_name }}"
        state: absent

    - name: Remove the configuration folder, if nothing else uses it
      ansible.builtin.command:
        argv: [rmdir, "{{ __cordoner_config | dirname }}"]
      register: __cordoner_folder
      changed_when: __cordoner_folder.rc == 0
      failed_when: false
      when: not ansible_check_mode

    # Last, because it is the first thing installed, and tells a later run that there is work left.
    - name: Remove the virtualenv
      ansible.builtin.file:
        path: "{{ __cordoner_venv }}"
        state: absent
      diff: false
