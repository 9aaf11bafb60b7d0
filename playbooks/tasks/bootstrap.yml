---
- name: Describe the node agent
  ansible.builtin.include_role:
    name: trimtab.hpc.liveness
    tasks_from: describe_node.yml
  vars:
    liveness_node_name: named-at-boot

- name: Publish the bootstrap
  ansible.builtin.include_role:
    name: trimtab.hpc.bootstrap
  vars:
    __node: "{{ hostvars[__compute | first | default(__head)] }}"
    bootstrap_platform: "{{ __cluster.platform }}"
    bootstrap_files: "{{ liveness_node_files }}"
    bootstrap_tuning:
      profile: compute
      cluster_size: "{{ __size }}"
      interfaces: "{{ __node.node_tuning_interfaces | default(none, true) }}"
      txqueuelen: "{{ __node.node_tuning_txqueuelen | default(none) }}"
      rx_ring: "{{ __node.node_tuning_rx_ring | default(none, true) }}"
      tx_ring: "{{ __node.node_tuning_tx_ring | default(none, true) }}"
      sysctl: "{{ __node.node_tuning_sysctl | default(none, true) }}"
