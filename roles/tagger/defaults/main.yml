---
# meta/argument_specs.yml describes each of these.
tagger_enabled: auto
tagger_mode: hook
tagger_keys: {}
tagger_comment_keys: []
tagger_instance_tags: {}
tagger_vpc_id: ""
tagger_region: ""
tagger_endpoint_url: ""
tagger_environment: {}
tagger_min_interval: 1s
tagger_poll_interval: 10s
tagger_reconcile_interval: 60s
tagger_metrics_address: "127.0.0.1"
tagger_metrics_port: 9741
tagger_user: ""
tagger_requirements: ["boto3>=1.26,<2"]
tagger_wheelhouse: "{{ trimtab_wheelhouse | default('') }}"

# What is known of the cluster. site.yml sets these.
tagger_standby: false
tagger_site_prologs: null
tagger_site_epilogs: null
tagger_slurm_conf: ""
tagger_slurm_user: slurm
tagger_cluster_name: ""
tagger_platform: none
