---
- name: Swap the scripts
  when: slurm_hooks_replace is truthy or 'replaced_hooks' in ansible_facts.trimtab.parts
  block:
    # Where hosts share a script, the controller then holds the only saved original.
    - name: Swap scripts on the controller
      trimtab.hpc.hook_replace:
        scripts: "{{ __slurm_hooks_scripts }}"
      when: inventory_hostname == slurm_hooks_controller
      register: __slurm_hooks_on_controller

    - name: Swap scripts on the other hosts
      trimtab.hpc.hook_replace:
        scripts: "{{ __slurm_hooks_scripts }}"
      when: inventory_hostname != slurm_hooks_controller
      register: __slurm_hooks_on_others

- name: Refuse a script that no host has
  ansible.builtin.fail:
    msg: "slurm_hooks_replace names {{ item }}, which none of these hosts has."
  loop: "{{ slurm_hooks_replace | list }}"
  vars:
    __results: >-
      {{ ansible_play_hosts | map('extract', hostvars, '__slurm_hooks_on_controller') | list
         + ansible_play_hosts | map('extract', hostvars, '__slurm_hooks_on_others') | list }}
  run_once: true
  when:
    # The hosts that have it may be outside the limit.
    - ansible_limit is not defined
    - __results | selectattr('absent', 'defined') | rejectattr('absent', 'contains', item) | length == 0
