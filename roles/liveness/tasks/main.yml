---
- name: Refuse to drain on ParallelCluster without consent
  ansible.builtin.fail:
    msg: >-
      ParallelCluster terminates a drained instance. Set liveness_drain_terminates to accept that, or turn
      liveness_drain off.
  when: liveness_drain | bool and liveness_platform == 'parallelcluster' and not liveness_drain_terminates | bool

- name: Get the cluster's key
  delegate_to: "{{ liveness_monitor_host }}"
  run_once: true # noqa: run-once[task]
  block:
    - name: Make the key on the monitor's host
      ansible.builtin.shell:
        cmd: >-
          mkdir -p -m 755 {{ __liveness_key | dirname }} && umask 077
          && od -An -N32 -tx8 -w32 /dev/urandom > {{ __liveness_key }}.new
          && mv {{ __liveness_key }}.new {{ __liveness_key }}
        creates: "{{ __liveness_key }}"
      register: __liveness_key_made

    - name: Read the key
      ansible.builtin.slurp:
        src: "{{ __liveness_key }}"
      register: __liveness_secret
      failed_when: __liveness_secret.content is undefined and not ansible_check_mode
      no_log: true

- name: Survey the host
  ansible.builtin.import_tasks: survey.yml

- name: Install the files that differ
  vars:
    __liveness_sound: "{{ __liveness_survey.files | selectattr('isreg') | selectattr('uid', '==', 0) }}"
    __liveness_public: >-
      {{ __liveness_sound | selectattr('mode', '==', '0644') | items2dict(key_name='path', value_name='checksum') }}
    __liveness_private: >-
      {{ __liveness_sound | selectattr('mode', '==', '0600') | items2dict(key_name='path', value_name='checksum') }}
    __liveness_key_text: "{{ __liveness_secret.content | default('') | b64decode }}"
    __liveness_wanted: "{{ __liveness_units | selectattr('wanted') }}"
  block:
    - name: Make the folders
      ansible.builtin.file:
        path: "{{ item | dirname }}"
        state: directory
        mode: "0755"
      loop: "{{ [__liveness_config] + __liveness_wanted | map(attribute='path') | select('search', '[.]d/') }}"
      when: item not in __liveness_found

    - name: Write the settings
      ansible.builtin.template:
        src: liveness.json.j2
        dest: "{{ __liveness_config }}"
        owner: root
        mode: "0644"
        validate: "{{ __liveness_command }} liveness check --config %s"
      register: __liveness_config_written
      when: __liveness_public.get(__liveness_config) != __liveness_config_text | hash('sha1')

    - name: Copy the key
      ansible.builtin.copy:
        content: "{{ __liveness_key_text }}"
        dest: "{{ __liveness_key }}"
        owner: root
        mode: "0600"
      register: __liveness_key_written
      when: __liveness_private.get(__liveness_key) != __liveness_key_text | hash('sha1')
      diff: false
      no_log: true

    # The services name the agent's build, so a new build restarts them.
    - name: Write the units
      ansible.builtin.template:
        src: "{{ item.template }}"
        dest: "{{ item.path }}"
        owner: root
        mode: "0644"
      loop: "{{ __liveness_wanted }}"
      loop_control:
        label: "{{ item.path }}"
      register: __liveness_units_written
      when: __liveness_public.get(item.path) != lookup('ansible.builtin.template', item.template) | hash('sha1')

- name: Remove protection that slurmd should no longer have
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: "{{ __liveness_units | rejectattr('wanted') | map(attribute='path') | select('search', '[.]d/') }}"
  register: __liveness_dropins_removed
  when: item in __liveness_found

- name: Run the services
  ansible.builtin.systemd_service:
    name: "{{ item | basename }}"
    enabled: true
    state: "{{ 'restarted' if __liveness_outdated else 'started' }}"
    daemon_reload: "{{ __liveness_reload }}"
  vars:
    __liveness_reload: "{{ __liveness_units_written is changed or __liveness_dropins_removed is changed }}"
    __liveness_outdated: >-
      {{ __liveness_reload or __liveness_config_written is changed or __liveness_key_written is changed
         or __liveness_key_made is changed }}
  loop: "{{ __liveness_units | selectattr('wanted') | map(attribute='path') | select('search', '[.]service$') }}"
  when: item in __liveness_found or not ansible_check_mode

- name: Give the running slurmd its own OOM score back
  ansible.builtin.import_tasks: unprotect.yml
  when: __liveness_slurmd_dropin in __liveness_found and not __liveness_guards_slurmd
