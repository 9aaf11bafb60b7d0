---
# The image's default user, such as ec2-user or ubuntu.
ansible_user: ec2-user

# The tagger turns itself on on EC2. These are the keys that a job's --comment may add to its instances.
tagger_comment_keys: [project, team]

# The probe uses only nodes that are idle and powered up, and starts no instance.
probe_max_nodes: 4

# Through Slurm 23.02 the tagger's hook needs a restart of slurmctld, and from 32 nodes munged needs one.
# trimtab_allow_restart: true

# Leave draining off unless you mean it: ParallelCluster terminates a drained instance.
liveness_drain: false
