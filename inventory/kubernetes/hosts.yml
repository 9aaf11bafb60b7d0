---
# The cordoner alone: no Slurm hosts are needed. See docs/cordoner.md.
#   ansible-playbook -i inventory/kubernetes site.yml

# A host with systemd that reaches the API server. The GPU nodes themselves are not listed.
k8s_admin:
  hosts:
    bastion.example.org:
