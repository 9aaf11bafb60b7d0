---
# Root, or a user who may sudo.
ansible_user: admin

# On that host. The role creates a service account with it, and the service runs with that account's token.
cordoner_admin_kubeconfig: /etc/kubernetes/admin.conf

# The GPUs in one NUMA zone, for nodes that lack the label trimtab.hpc/gpus-per-numa-zone.
cordoner_gpus_per_zone: 4

# The most nodes to hold at once.
cordoner_max_nodes: 3

# Only log what it would do. Read `journalctl -u trimtab-cordoner`, then take this line out.
cordoner_dry_run: true
