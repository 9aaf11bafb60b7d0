---
- name: Site
  ansible.builtin.import_playbook: playbooks/site.yml
