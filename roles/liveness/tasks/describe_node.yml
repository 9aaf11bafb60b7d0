---
# For a node that is not there yet. Run it after main.yml, which reads the key.
- name: Describe a node's files
  ansible.builtin.set_fact:
    liveness_node_files: "{{ liveness_node_files | default(__liveness_basics) + [__liveness_file] }}"
  vars:
    __liveness_basics:
      - {path: "{{ __liveness_config }}", mode: "0644", content: "{{ __liveness_config_text }}"}
      - {path: "{{ __liveness_key }}", mode: "0600", content: "{{ __liveness_secret.content | default('') | b64decode }}"}
    __liveness_file: {path: "{{ item.path }}", mode: "0644", content: "{{ lookup('ansible.builtin.template', item.template) }}"}
  loop: "{{ __liveness_units | selectattr('wanted') | rejectattr('path', '==', __liveness_monitor_unit) }}"
  no_log: true
