---
- name: Ask the tagger whether the hook fired for the job
  ansible.builtin.command:
    argv: ["{{ __tagger_command }}", tagger, verify, --within, "{{ tagger_verify_within | float | round(0, 'ceil') | int }}s"]
  register: __tagger_verified
  changed_when: false
  failed_when: false
  check_mode: false

- name: Record the verdict on the hook
  ansible.builtin.set_fact:
    tagger_hook_verdict: >-
      {{ __tagger_verified.stdout | default('') | trim
         or 'Could not tell whether the tagging hook fired: ' ~ __tagger_why.splitlines() | last }}
  vars:
    __tagger_why: "{{ __tagger_verified.stderr | default('') | trim or __tagger_verified.msg | default('no answer', true) }}"
