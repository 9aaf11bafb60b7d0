---
__probe_facts: "{{ ansible_facts.trimtab }}"
__probe_hooks: "{{ __probe_facts.cluster | default({}) | trimtab.hpc.hook_plan({}) }}"
# A node whose slurmd has just answered is powered up.
__probe_awake: "{{ probe_compute_hosts | intersect(__probe_run.seen.usable | default([])) | sort }}"
__probe_sample_host: "{{ (__probe_awake + probe_compute_hosts + [inventory_hostname]) | first }}"
