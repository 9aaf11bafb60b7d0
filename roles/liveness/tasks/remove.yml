---
- name: Survey the host
  ansible.builtin.import_tasks: survey.yml

- name: Remove the agent and the monitor
  vars:
    __liveness_dropins: ["{{ __liveness_slurmd_dropin }}", "{{ __liveness_system_dropin }}"]
    __liveness_services: ["{{ __liveness_monitor_unit }}", "{{ __liveness_agent_unit }}"]
  when: __liveness_config in __liveness_found or __liveness_key in __liveness_found
  block:
    - name: Stop the monitor
      ansible.builtin.systemd_service:
        name: "{{ __liveness_monitor_unit | basename }}"
        state: stopped
        enabled: false
      when: __liveness_monitor_unit in __liveness_found

    # If this fails, the host keeps its files, and the next run tries again.
    - name: Lift our own drains
      ansible.builtin.command:
        argv: ["{{ __liveness_command }}", liveness, release]
      register: __liveness_released
      changed_when: "'holds no drain' not in __liveness_released.stdout"
      when: __liveness_monitor_unit in __liveness_found

    - name: Stop the agent
      ansible.builtin.systemd_service:
        name: "{{ __liveness_agent_unit | basename }}"
        state: stopped
        enabled: false
      when: __liveness_agent_unit in __liveness_found

    - name: Stop the agent's slice
      ansible.builtin.systemd_service:
        name: "{{ __liveness_slice | basename }}"
        state: stopped
      when: __liveness_slice in __liveness_found

    - name: Remove the units
      ansible.builtin.file:
        path: "{{ item }}"
        state: absent
      loop: "{{ (__liveness_services + [__liveness_slice] + __liveness_dropins) | select('in', __liveness_found) }}"

    - name: Have systemd forget them
      ansible.builtin.systemd_service:
        daemon_reload: true

    - name: Give the running slurmd its own OOM score back
      ansible.builtin.import_tasks: unprotect.yml
      when: __liveness_slurmd_dropin in __liveness_found

    # Last, because they tell a later run that there is work left.
    - name: Remove the state, the key and the settings
      ansible.builtin.file:
        path: "{{ item }}"
        state: absent
      loop: ["{{ __liveness_state }}", "{{ __liveness_key }}", "{{ __liveness_config }}"]
      diff: false

    - name: Remove the folders that nothing else uses
      ansible.builtin.command:
        argv: [rmdir, "{{ item | dirname }}"]
      loop: "{{ (__liveness_dropins + [__liveness_config]) | select('in', __liveness_found) }}"
      register: __liveness_folder
      changed_when: __liveness_folder.rc == 0
      failed_when: false
      when: not ansible_check_mode
