---
__slurm_apply_head: "{{ hostvars[slurm_apply_controller].ansible_facts.trimtab }}"
__slurm_apply_mirrored: "{{ __slurm_apply_head.mode != 'adopted' }}"
__slurm_apply_head_path: "{{ __slurm_apply_head.slurm.conf or '/etc/slurm/slurm.conf' }}"
__slurm_apply_own_path: "{{ __slurm_apply_head_path if __slurm_apply_mirrored else ansible_facts.trimtab.slurm.conf }}"
__slurm_apply_is_copy: "{{ inventory_hostname != slurm_apply_controller and __slurm_apply_own_path is not none }}"
__slurm_apply_is_open: "{{ inventory_hostname == slurm_apply_controller or __slurm_apply_copy.opened | default(false) }}"
__slurm_apply_failures: >-
  {{ ansible_play_hosts | map('extract', hostvars, '__slurm_apply_failure') | select | list }}
