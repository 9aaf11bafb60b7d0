---
- name: Decide whether to tag
  ansible.builtin.include_tasks: decide.yml
  when: tagger_active is not defined

- name: Install or remove the tagger
  ansible.builtin.include_tasks: "{{ 'install.yml' if tagger_active else 'remove.yml' }}"
