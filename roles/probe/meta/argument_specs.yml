---
argument_specs:
  main:
    short_description: Prove a cluster with a real job
    description:
      - Run it on one host that can submit jobs, after the preflight role. Leaves the result in C(probe_launch).
    options:
      probe_partition:
        description: By default, the open partition with the most idle nodes.
        type: str
        default: ""
      probe_account:
        description: The account to charge.
        type: str
        default: ""
      probe_reservation:
        description: A reservation to run in.
        type: str
        default: ""
      probe_user:
        description: The user who submits. By default, root.
        type: str
        default: ""
      probe_max_nodes:
        description: The most nodes to use; 0 means all that are idle.
        type: int
        default: "{{ 8 if ansible_facts.trimtab.mode == 'adopted' else 0 }}"
      probe_timeout:
        description: The deadline.
        type: str
        default: 2m
