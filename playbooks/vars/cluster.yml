---
# What the plays know of the inventory. Roles name no groups: they are given these.
__heads: "{{ groups.slurm_head | default([]) }}"
__head: "{{ __heads | first | default('') }}"
__compute: "{{ groups.slurm_compute | default([]) }}"
__database: "{{ groups.slurm_db | default([]) | first | default('') }}"
__head_facts: "{{ hostvars[__head].ansible_facts.trimtab }}"
__adopted: "{{ __head_facts.mode == 'adopted' }}"
__accounting: "{{ 'slurmdbd' in __head_facts.cluster.settings.AccountingStorageType | default('') }}"
__site: "{{ ansible_facts.trimtab_site | default({}) }}"
__has_members: "{{ __site.members | default(none) is truthy }}"
# Only in check mode on bare hosts is there no slurm.conf to count.
__size: "{{ __head_facts.cluster.size | default(__compute | length) }}"
__profile: "{{ 'head' if inventory_hostname in __heads else 'compute' if 'slurm_compute' in group_names else 'login' }}"
__sample_node: "{{ __compute | select('in', ansible_play_hosts) | first | default(__head) }}"
# The playbook's own `__stages`, less those that --tags and --skip-tags leave out.
__stages_to_run: >-
  {{ __stages | default([]) | reject('in', ansible_skip_tags)
     | select('in', __stages | default([]) if ansible_run_tags | intersect(['all', 'tagged']) else ansible_run_tags) }}
__only_our_tasks_since_preflight: true
slurm_apply_login_hosts: "{{ groups.slurm_login | default([]) }}"
