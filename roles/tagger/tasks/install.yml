---
- name: Read ParallelCluster's name and region
  ansible.builtin.command:
    cmd: grep -sE '^(stack_name|cfn_region)=' /etc/parallelcluster/cfnconfig
  register: __tagger_cfnconfig
  changed_when: false
  failed_when: __tagger_cfnconfig.rc | default(-1) not in [0, 1, 2]
  check_mode: false
  when: tagger_platform == 'parallelcluster'

- name: Check the tagger's settings
  ansible.builtin.set_fact:
    __tagger_files: >-
      {{ __tagger_settings | trimtab.hpc.tagger_files(
           parallelcluster=tagger_cluster_name if tagger_platform == 'parallelcluster' else none,
           cfnconfig=__tagger_cfnconfig.stdout | default('')) }}

- name: Install the trimtab command
  ansible.builtin.import_role:
    name: trimtab.hpc.agent
  vars:
    agent_state: present

- name: Give the tagger its libraries
  ansible.builtin.include_role:
    name: trimtab.hpc.service_venv
  vars:
    service_venv_path: "{{ __tagger_venv }}"
    service_venv_requirements: "{{ tagger_requirements }}"
    service_venv_python: "{{ agent_python | default('/usr/bin/python3') }}"
    service_venv_wheelhouse: "{{ tagger_wheelhouse }}"

- name: Add the tagger's group
  ansible.builtin.group:
    name: "{{ __tagger_name }}"
    system: true

- name: Add the tagger's user
  ansible.builtin.user:
    name: "{{ __tagger_name }}"
    group: "{{ __tagger_name }}"
    system: true
    home: "{{ __tagger_state }}"
    create_home: false
    shell: /usr/sbin/nologin
  when: __tagger_user == __tagger_name

- name: Make the configuration folder
  ansible.builtin.file:
    path: "{{ __tagger_config | dirname }}"
    state: directory
    mode: "0755"

- name: Make the spool
  ansible.builtin.file:
    path: "{{ __tagger_spool }}"
    state: directory
    owner: "{{ tagger_slurm_user }}"
    group: "{{ __tagger_name }}"
    mode: "0770"
  when: tagger_mode == 'hook'

- name: Install the hook
  ansible.builtin.include_tasks: hook.yml
  when: tagger_mode == 'hook'

- name: Write the IAM policy
  ansible.builtin.copy:
    content: "{{ __tagger_files.policy }}"
    dest: "{{ __tagger_policy }}"
    mode: "0644"

- name: Write the tagger's environment
  ansible.builtin.copy:
    content: "{{ {'version': 1, 'environment': tagger_environment} | to_nice_json }}\n"
    dest: "{{ __tagger_environment_file }}"
    owner: root
    group: "{{ __tagger_name }}"
    mode: "0640"
  register: __tagger_environment_written
  diff: false
  no_log: true

- name: Write the tagger's configuration
  ansible.builtin.copy:
    content: "{{ __tagger_files.config }}"
    dest: "{{ __tagger_config }}"
    mode: "0644"
  register: __tagger_config_written

# It names the agent's build, so a new agent restarts the service whoever installed it.
- name: Write the tagger's unit
  ansible.builtin.template:
    src: trimtab-tagger.service.j2
    dest: "{{ __tagger_unit }}"
    mode: "0644"
  register: __tagger_unit_written

- name: Run the tagger
  ansible.builtin.systemd_service:
    name: "{{ __tagger_name }}"
    enabled: true
    state: "{{ 'restarted' if __tagger_outdated else 'started' }}"
    daemon_reload: "{{ __tagger_unit_written is changed }}"
  vars:
    __tagger_outdated: >-
      {{ service_venv_changed or __tagger_environment_written is changed
         or __tagger_config_written is changed or __tagger_unit_written is changed }}
  when: not (ansible_check_mode and __tagger_unit_written is changed)

- name: Try the tagger's permissions with DryRun
  ansible.builtin.command:
    argv: ["{{ __tagger_command }}", tagger, check]
  register: __tagger_check
  changed_when: false
  failed_when: __tagger_check.rc | default(-1) not in [0, 1]
  when: not ansible_check_mode

- name: Warn that the tagger cannot tag yet
  ansible.builtin.debug:
    msg: |
      WARNING: the tagger runs, but could not prove that it can tag. Jobs are not affected, and it keeps trying.
      {{ __tagger_check.stdout or __tagger_check.stderr }}
      The head node's IAM role needs this policy, which is also in {{ __tagger_policy }}:
      {{ __tagger_files.policy }}
  when: __tagger_check.rc | default(0) != 0

- name: Warn that the cluster's instances are not told from others
  ansible.builtin.debug:
    msg: >-
      WARNING: any instance in the region that has a node's private address counts as that node.
      Set tagger_instance_tags or tagger_vpc_id.
  when: tagger_platform == 'none' and not tagger_instance_tags and not tagger_vpc_id
