---
- name: Tune the kernel and the NICs
  trimtab.hpc.tune_node:
    profile: "{{ node_tuning_profile }}"
    cluster_size: "{{ node_tuning_cluster_size }}"
    interfaces: "{{ node_tuning_interfaces or omit }}"
    txqueuelen: "{{ omit if node_tuning_txqueuelen is none else node_tuning_txqueuelen }}"
    rx_ring: "{{ node_tuning_rx_ring or omit }}"
    tx_ring: "{{ node_tuning_tx_ring or omit }}"
    sysctl: "{{ node_tuning_sysctl or omit }}"
  register: node_tuning_result
  check_mode: "{{ node_tuning_preview or ansible_check_mode }}"
  diff: "{{ ansible_diff_mode and not node_tuning_preview }}"
  changed_when: node_tuning_result.changed and not node_tuning_preview
