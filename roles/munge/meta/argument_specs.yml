---
argument_specs:
  main:
    short_description: Give all hosts one munge key, and run munged
    description:
      - The key is generated on one host and never logged. Run the slurm_packages role first.
    options:
      munge_key_host:
        description: The inventory name of the host whose key the others get.
        type: str
        required: true
