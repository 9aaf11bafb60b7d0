---
argument_specs:
  main:
    short_description: Find each host's Python and Slurm, changing nothing
    description:
      - Sets C(ansible_facts.trimtab), which the other roles read, or C(preflight_refusal) with the cause.
    options:
      preflight_controller:
        description: The inventory name of the host that runs the primary slurmctld.
        type: str
        default: ""
      preflight_slurm_conf:
        description: This host's slurm.conf, where it is not found by itself.
        type: raw
        default: "{{ slurm_conf_path | default(none) }}"
      preflight_live:
        description: Also compare the controller's files with the running slurmctld.
        type: bool
        default: false
