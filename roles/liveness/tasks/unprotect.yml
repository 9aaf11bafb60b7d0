---
- name: Set slurmd's OOM score from its unit
  ansible.builtin.command:
    argv: ["{{ __liveness_command }}", liveness, protect]
  changed_when: true
