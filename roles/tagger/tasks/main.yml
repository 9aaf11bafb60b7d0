---
- name: Decide whether to tag
  ansible.builtin.include_tasks: decide.yml
  when: tagger_active is not defined

- name: Refuse a site hook that ours cannot run
  ansible.builtin.fail:
    msg: >-
      The site hook {{ item | to_json }} must be an absolute path, and not Trimtab's own hook, which would run itself
      for ever.
  loop: "{{ (tagger_site_prologs or []) + (tagger_site_epilogs or []) if tagger_hook_active else [] }}"
  when: >-
    item is not abs or (item.splitlines() | length) != 1
    or ((item | normpath | dirname) == __tagger_hook_dir and (item | basename) in __tagger_hooks)

# A standby may once have been the primary, and two taggers would each take the other's tags for someone else's.
- name: Install or remove the tagger
  ansible.builtin.include_tasks: "{{ 'install.yml' if tagger_active and not tagger_standby | bool else 'remove.yml' }}"

- name: Give a backup controller the hook
  ansible.builtin.include_tasks: hook.yml
  when: tagger_hook_active and tagger_standby | bool
