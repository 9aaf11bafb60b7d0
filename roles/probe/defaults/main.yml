---
probe_partition: ""
probe_account: ""
probe_reservation: ""
probe_user: ""
probe_max_nodes: "{{ 8 if ansible_facts.trimtab.mode == 'adopted' else 0 }}"
probe_timeout: 2m
