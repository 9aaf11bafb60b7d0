---
- name: Refuse an unknown tagger_enabled
  ansible.builtin.fail:
    msg: tagger_enabled is {{ tagger_enabled | to_json }}; it must be auto, on or off.
  when: __tagger_switch not in ['auto'] + __tagger_on + __tagger_off

# Nitro instances name Amazon as the vendor; Xen ones only in the BIOS version.
- name: Ask DMI whether this is an EC2 instance
  ansible.builtin.command:
    cmd: grep -qsi amazon /sys/class/dmi/id/sys_vendor /sys/class/dmi/id/bios_version
  register: __tagger_dmi
  changed_when: false
  failed_when: __tagger_dmi.rc | default(-1) not in [0, 1, 2]
  check_mode: false
  when: __tagger_switch == 'auto'

- name: Record whether to tag
  ansible.builtin.set_fact:
    tagger_active: "{{ __tagger_wanted }}"
    tagger_hook_active: "{{ __tagger_wanted and tagger_mode == 'hook' }}"
  vars:
    __tagger_wanted: "{{ __tagger_dmi.rc == 0 if __tagger_switch == 'auto' else __tagger_switch in __tagger_on }}"

- name: Say that tagging is skipped
  ansible.builtin.debug:
    msg: >-
      Cost tagging is skipped, because DMI does not say that this host is an EC2 instance.
      Set tagger_enabled to on to tag all the same.
  when: __tagger_switch == 'auto' and not tagger_active
