---
# A play's hosts are also worked out for --syntax-check and --list-hosts, when there is no plan.
__plan: "{{ hostvars[__head].__planned.plan | default({'turns': []}) }}"
__begun: "{{ hostvars[__head].__begun_here }}"
__dead_runs: "{{ [upgrade_take_over | default(none)] | select | list }}"
__conf: "{{ ansible_facts.trimtab.slurm.conf or '' }}"
__probe:
  probe_user: "{{ hostvars[__head].probe_user | default('') }}"
  probe_account: "{{ hostvars[__head].probe_account | default('') }}"
  probe_partition: "{{ hostvars[__head].probe_partition | default('') }}"
__on_head:
  conf: "{{ __head_facts.slurm.conf }}"
  baseline: "{{ __begun.baseline }}"
  nodes: "{{ __nodes }}"
  before_turn: "{{ __reserved.before_turn | default({}) }}"
__nodes: "{{ ansible_play_batch | select('in', __plan.node_names) | map('extract', __plan.node_names) }}"
__turns: "{{ ansible_play_batch | map('extract', hostvars, '__turn') }}"
__is_last_turn: "{{ ansible_play_batch | map('extract', hostvars, '__failure') | select | length > 0 }}"
# An epilog may end all processes of a job's user, so no account that has one on a node submits a test job.
__busy: "{{ __compute | map('extract', hostvars, ['ansible_facts', 'trimtab', 'busy_stand_ins']) | select('defined') | flatten | unique }}"
