---
# Run this only once no Slurm configuration, on disk or live, names the hook: a missing one fails every job.
- name: See what is left of the hook
  ansible.builtin.command:
    argv: [ls, -A, "{{ __tagger_hook_dir }}"]
  register: __tagger_hook_left
  changed_when: false
  failed_when: __tagger_hook_left.rc | default(-1) not in [0, 1, 2]
  check_mode: false

- name: Remove the hook, and its folder if nothing else is in it
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  vars:
    __tagger_ours: [prolog-slurmctld, prolog-slurmctld.site, epilog-slurmctld, epilog-slurmctld.site, spool]
    __tagger_found: "{{ __tagger_hook_left.stdout_lines }}"
    __tagger_one_by_one: "{{ __tagger_found | select('in', __tagger_ours) | map('regex_replace', '^', __tagger_hook_dir ~ '/') }}"
  loop: "{{ [__tagger_hook_dir] if __tagger_found and __tagger_found is subset(__tagger_ours) else __tagger_one_by_one }}"
