---
__tagger_name: trimtab-tagger
__tagger_command: /usr/local/bin/trimtab
__tagger_unit: /etc/systemd/system/trimtab-tagger.service
__tagger_config: /etc/trimtab/tagger.json
__tagger_policy: /etc/trimtab/tagger-iam-policy.json
__tagger_environment_file: /etc/trimtab/tagger-environment.json
__tagger_venv: /usr/local/lib/trimtab-tagger
__tagger_python: "{{ __tagger_venv }}/bin/python"
__tagger_state: /var/lib/trimtab-tagger
__tagger_spool: /var/spool/trimtab
__tagger_hook_dir: /usr/local/libexec/trimtab
__tagger_hooks:
  prolog-slurmctld: "{{ tagger_site_prologs }}"
  epilog-slurmctld: "{{ tagger_site_epilogs }}"

__tagger_switch: "{{ tagger_enabled | string | trim | lower }}"
__tagger_on: ["on", "true", "yes"]
__tagger_off: ["off", "false", "no"]

# ParallelCluster's firewall lets only a few users reach the instance role's credentials.
__tagger_user: "{{ tagger_user or ('pcluster-admin' if tagger_platform == 'parallelcluster' else __tagger_name) }}"

__tagger_settings:
  mode: "{{ tagger_mode }}"
  keys: "{{ tagger_keys }}"
  comment_keys: "{{ tagger_comment_keys }}"
  instance_tags: "{{ tagger_instance_tags }}"
  vpc_id: "{{ tagger_vpc_id }}"
  region: "{{ tagger_region }}"
  endpoint_url: "{{ tagger_endpoint_url }}"
  min_interval: "{{ tagger_min_interval }}"
  poll_interval: "{{ tagger_poll_interval }}"
  reconcile_interval: "{{ tagger_reconcile_interval }}"
  metrics_address: "{{ tagger_metrics_address }}"
  metrics_port: "{{ tagger_metrics_port }}"
  slurm_conf: "{{ tagger_slurm_conf }}"
  spool_dir: "{{ __tagger_spool }}"
  state_dir: "{{ __tagger_state }}"
  python: "{{ __tagger_python }}"
  user: "{{ __tagger_user }}"
  environment_file: "{{ __tagger_environment_file }}"
