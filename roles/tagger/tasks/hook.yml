---
- name: Make the hook's folder
  ansible.builtin.file:
    path: "{{ __tagger_hook_dir }}"
    state: directory
    mode: "0755"

- name: Show the hook where the spool is
  ansible.builtin.file:
    path: "{{ __tagger_hook_dir }}/spool"
    src: "{{ __tagger_spool }}"
    state: link
    follow: false
    force: true
  when: not tagger_standby | bool

- name: Record the site's own hooks
  ansible.builtin.copy:
    content: |
      # Trimtab site hooks, version 1: one absolute path a line, run in this order.
      {% for path in item.value %}
      {{ path }}
      {% endfor %}
    dest: "{{ __tagger_hook_dir }}/{{ item.key }}.site"
    mode: "0644"
  loop: "{{ __tagger_hooks | dict2items | rejectattr('value', 'none') }}"
  loop_control:
    label: "{{ item.key }}"

- name: Install the hook under both its names
  ansible.builtin.copy:
    src: slurmctld-hook
    dest: "{{ __tagger_hook_dir }}/{{ item }}"
    mode: "0755"
  loop: "{{ __tagger_hooks | list }}"
