---
galaxy_info:
  author: The Trimtab maintainers
  description: Tell busy nodes from dead ones
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
