---
- name: Look for the admin's kubeconfig
  ansible.builtin.stat:
    path: "{{ cordoner_admin_kubeconfig }}"
    follow: true
    get_checksum: false
  register: __cordoner_admin

- name: Refuse to begin without it
  ansible.builtin.fail:
    msg: >-
      {{ cordoner_admin_kubeconfig }} does not exist on this host. Set cordoner_admin_kubeconfig to one that may manage
      RBAC, such as /etc/kubernetes/admin.conf.
  when: not __cordoner_admin.stat.exists

- name: Install the trimtab command
  ansible.builtin.import_role:
    name: trimtab.hpc.agent
  vars:
    agent_state: present

- name: Give the cordoner its libraries
  ansible.builtin.include_role:
    name: trimtab.hpc.service_venv
  vars:
    service_venv_path: "{{ __cordoner_venv }}"
    service_venv_requirements: "{{ cordoner_requirements }}"
    service_venv_python: "{{ agent_python | default('/usr/bin/python3') }}"
    service_venv_wheelhouse: "{{ cordoner_wheelhouse }}"

- name: Add the cordoner's group
  ansible.builtin.group:
    name: "{{ __cordoner_name }}"
    system: true

- name: Add the cordoner's user
  ansible.builtin.user:
    name: "{{ __cordoner_name }}"
    group: "{{ __cordoner_name }}"
    system: true
    home: /nonexistent
    create_home: false
    shell: /usr/sbin/nologin

- name: Make the configuration folder
  ansible.builtin.file:
    path: "{{ __cordoner_config | dirname }}"
    state: directory
    mode: "0755"

- name: Report that the cluster cannot be asked yet
  ansible.builtin.debug:
    msg: >-
      Once it has its libraries, the role would make sure of the {{ __cordoner_access | map(attribute='kind') | join(', ') }}
      named {{ __cordoner_name }}, and write {{ __cordoner_kubeconfig }}.
  changed_when: true
  when: ansible_check_mode and service_venv_changed

- name: Create the service account, and write its kubeconfig
  ansible.builtin.include_tasks: access.yml
  vars:
    ansible_python_interpreter: "{{ __cordoner_python }}"
    __cordoner_state: present
  when: not (ansible_check_mode and service_venv_changed)

- name: Write the cordoner's configuration, if a dry run with it succeeds
  ansible.builtin.copy:
    content: "{{ __cordoner_config_text }}"
    dest: "{{ __cordoner_config }}"
    mode: "0644"
    validate: >-
      {{ __cordoner_python }} -I {{ __cordoner_command }} cordoner run --once --dry-run
      --kubeconfig {{ __cordoner_kubeconfig }} --config %s
  register: __cordoner_config_written

# It names the agent's build, so a new agent restarts the service whoever installed it.
- name: Write the cordoner's unit
  ansible.builtin.template:
    src: trimtab-cordoner.service.j2
    dest: "{{ __cordoner_unit }}"
    mode: "0644"
  register: __cordoner_unit_written

- name: Start the cordoner and see it work
  when: not (ansible_check_mode and __cordoner_unit_written is changed)
  block:
    - name: Run the cordoner
      ansible.builtin.systemd_service:
        name: "{{ __cordoner_name }}"
        enabled: true
        state: "{{ 'restarted' if __cordoner_outdated else 'started' }}"
        daemon_reload: "{{ __cordoner_unit_written is changed }}"
      vars:
        __cordoner_outdated: >-
          {{ service_venv_changed or __cordoner_access_written is changed
             or __cordoner_config_written is changed or __cordoner_unit_written is changed }}

    # Its exit status also counts a node held too long, which is no fault of this run.
    - name: Wait until the cordoner is watching
      ansible.builtin.command:
        argv: ["{{ __cordoner_command }}", cordoner, status, --kubeconfig, "{{ __cordoner_kubeconfig }}"]
      register: __cordoner_status
      until: __cordoner_status.stdout is match('Service. (healthy|unknown)')
      retries: 30
      delay: 2
      changed_when: false
      failed_when: __cordoner_status.stdout is not match('Service. (healthy|unknown)')
      when: not ansible_check_mode

  rescue:
    - name: Read the cordoner's log
      ansible.builtin.command:
        argv: [journalctl, --quiet, --no-pager, --output=cat, --lines=20, "--unit={{ __cordoner_name }}"]
      register: __cordoner_log
      changed_when: false
      check_mode: false

    - name: Fail with the cordoner's log
      ansible.builtin.fail:
        msg: |
          The cordoner is not working. Its log ends:
          {{ __cordoner_log.stdout }}
