---
__liveness_command: /usr/local/bin/trimtab
__liveness_config: /etc/trimtab/liveness.json
__liveness_key: /etc/trimtab/liveness.key
__liveness_state: /var/lib/trimtab-liveness
__liveness_agent_unit: /etc/systemd/system/trimtab-liveness-agent.service
__liveness_monitor_unit: /etc/systemd/system/trimtab-liveness-monitor.service
# A dash would nest the slice under another, which would have to be protected too.
__liveness_slice: /etc/systemd/system/trimtab_liveness.slice
# These sort early, so that a site's own drop-ins win.
__liveness_slurmd_dropin: /etc/systemd/system/slurmd.service.d/10-trimtab-liveness.conf
__liveness_system_dropin: /etc/systemd/system/system.slice.d/10-trimtab-liveness.conf

__liveness_found: "{{ __liveness_survey.files | map(attribute='path') }}"
__liveness_is_node: "{{ liveness_node_name is truthy }}"
__liveness_is_monitor: "{{ inventory_hostname == liveness_monitor_host }}"
__liveness_guards_slurmd: "{{ __liveness_is_node and liveness_protect_slurmd | bool }}"
# Without this scope, jobs stay in slurmd's cgroup and would share whatever it is given.
__liveness_jobs_apart: "{{ '/sys/fs/cgroup/system.slice/slurmstepd.scope' in __liveness_found }}"

__liveness_units:
  - path: "{{ __liveness_monitor_unit }}"
    template: monitor.service.j2
    wanted: "{{ __liveness_is_monitor }}"
  - path: "{{ __liveness_agent_unit }}"
    template: agent.service.j2
    wanted: "{{ __liveness_is_node }}"
  - path: "{{ __liveness_slice }}"
    template: agent.slice.j2
    wanted: "{{ __liveness_is_node }}"
  - path: "{{ __liveness_slurmd_dropin }}"
    template: slurmd.conf.j2
    wanted: "{{ __liveness_guards_slurmd }}"
  - path: "{{ __liveness_system_dropin }}"
    template: system-slice.conf.j2
    wanted: "{{ __liveness_guards_slurmd and __liveness_jobs_apart }}"

__liveness_config_text: "{{ lookup('ansible.builtin.template', 'liveness.json.j2') }}"
__liveness_settings:
  version: 1
  key_file: "{{ __liveness_key }}"
  state_dir: "{{ __liveness_state }}"
  monitor_address: "{{ liveness_monitor_address }}"
  node_name: "{{ liveness_node_name }}"
  slurm_conf: "{{ liveness_slurm_conf }}"
  platform: "{{ liveness_platform }}"
  port: "{{ liveness_port }}"
  interval: "{{ liveness_interval }}"
  dead_after: "{{ liveness_dead_after }}"
  stall: "{{ liveness_stall }}"
  load_size: "{{ liveness_load_size }}"
  load_rate: "{{ liveness_load_rate }}"
  max_window: "{{ liveness_max_window }}"
  mass_silence: "{{ liveness_mass_silence }}"
  drain: "{{ liveness_drain | bool }}"
  drain_on: "{{ liveness_drain_on }}"
  drain_terminates: "{{ liveness_drain_terminates | bool }}"
  max_drained: "{{ liveness_max_drained }}"
  resume_after: "{{ liveness_resume_after }}"
  metrics_address: "{{ liveness_metrics_address }}"
  metrics_port: "{{ liveness_metrics_port }}"
