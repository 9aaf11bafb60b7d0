---
# Run this while the trimtab command is still installed. The hook copes without the spool; see remove_hook.yml.
- name: See what is left of the tagger
  ansible.builtin.command:
    argv: "{{ ['ls', '-d', __tagger_venv, __tagger_unit, __tagger_config, __tagger_state ~ '/ledger.json'] }}"
  register: __tagger_left
  changed_when: false
  failed_when: __tagger_left.rc | default(-1) not in [0, 1, 2]
  check_mode: false

- name: Remove the tagger
  when: __tagger_left.stdout_lines is truthy
  block:
    - name: Stop the tagger
      ansible.builtin.systemd_service:
        name: "{{ __tagger_name }}"
        state: stopped
        enabled: false
      when: __tagger_unit in __tagger_left.stdout_lines

    # If this fails, the record of our tags stays, and the next run tries again.
    - name: Clear our tags
      ansible.builtin.command:
        argv: ["{{ __tagger_command }}", tagger, clear]
      register: __tagger_cleared
      changed_when: "'Removed' in __tagger_cleared.stdout"
      when: (__tagger_state ~ '/ledger.json') in __tagger_left.stdout_lines

    - name: Remove the tagger's files
      ansible.builtin.file:
        path: "{{ item }}"
        state: absent
      loop:
        - "{{ __tagger_state }}"
        - "{{ __tagger_unit }}"
        - "{{ __tagger_spool }}"
        - "{{ __tagger_policy }}"
        - "{{ __tagger_environment_file }}"
        - "{{ __tagger_config }}"

    - name: Have systemd forget the unit
      ansible.builtin.systemd_service:
        daemon_reload: true

    - name: Remove the tagger's user
      ansible.builtin.user:
        name: "{{ __tagger_name }}"
        state: absent

    - name: Remove the tagger's group
      ansible.builtin.group:
        name: "{{ __tagger_name }}"
        state: absent

    - name: Remove the configuration folder, if nothing else uses it
      ansible.builtin.command:
        argv: [rmdir, "{{ __tagger_config | dirname }}"]
      register: __tagger_folder
      changed_when: __tagger_folder.rc == 0
      failed_when: false
      when: not ansible_check_mode

    # Last, because it is the first thing installed, and tells a later run that there is work left.
    - name: Remove the virtualenv
      ansible.builtin.file:
        path: "{{ __tagger_venv }}"
        state: absent
      diff: false
