---
- name: Refuse an unknown tagger_enabled
  ansible.builtin.fail:
    msg: tagger_enabled is {{ tagger_enabled | to_json }}; it must be auto, on or off.
  when: __tagger_switch not in ['auto'] + __tagger_on + __tagger_off

- name: Look at the host, unless preflight has
  trimtab.hpc.cluster_facts:
  when: __tagger_switch == 'auto' and ansible_facts.trimtab.is_ec2 is not defined

- name: Record whether to tag
  ansible.builtin.set_fact:
    tagger_active: "{{ __tagger_wanted }}"
    tagger_hook_active: "{{ __tagger_wanted and tagger_mode == 'hook' }}"
  vars:
    __tagger_wanted: "{{ ansible_facts.trimtab.is_ec2 if __tagger_switch == 'auto' else __tagger_switch in __tagger_on }}"

- name: Say that tagging is skipped
  ansible.builtin.debug:
    msg: >-
      Cost tagging is skipped, because this host is not an EC2 instance.
      Set tagger_enabled to true to tag all the same, or to false to hide this line.
  when: __tagger_switch == 'auto' and not tagger_active
