---
# Run Ansible on the head node, where scontrol is. See docs/parallelcluster.md.
#   ansible-playbook -i inventory/parallelcluster playbooks/audit.yml
plugin: trimtab.hpc.slurm
# Only the controller knows which cloud nodes are running, and at which addresses.
source: live
