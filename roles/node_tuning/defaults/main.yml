---
node_tuning_interfaces: []
node_tuning_txqueuelen: null
node_tuning_rx_ring: null
node_tuning_tx_ring: null
node_tuning_sysctl: {}
node_tuning_preview: false
