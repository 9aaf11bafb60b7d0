---
- name: Converge
  ansible.builtin.import_playbook: trimtab.hpc.site
