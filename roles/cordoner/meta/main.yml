---
galaxy_info:
  author: The Trimtab maintainers
  description: Cordon Kubernetes nodes whose free GPUs are split over NUMA zones
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
