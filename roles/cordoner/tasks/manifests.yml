---
- name: Look for the systemd service
  ansible.builtin.stat:
    path: "{{ __cordoner_unit }}"
  register: __cordoner_installed

- name: Refuse to leave the service running on settings that nothing updates
  ansible.builtin.fail:
    msg: The cordoner runs on this host under systemd. Revert it before you set cordoner_mode to {{ cordoner_mode }}.
  when: __cordoner_installed.stat.exists

- name: Make the folder for the manifests
  ansible.builtin.file:
    path: "{{ __cordoner_manifests }}"
    state: directory
    mode: "0755"

- name: Render the manifests and the Containerfile
  ansible.builtin.template:
    src: "{{ item }}.j2"
    dest: "{{ __cordoner_manifests }}/{{ item }}"
    mode: "0644"
  loop: [access.yml, workload.yml, Containerfile]

- name: Put the trimtab command beside the Containerfile
  trimtab.hpc.agent_install:
    dest: "{{ __cordoner_manifests }}/trimtab"
    python: "{{ agent_python | default(omit) }}"
