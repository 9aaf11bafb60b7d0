---
galaxy_info:
  author: The Trimtab maintainers
  description: Give a service a virtualenv with its libraries
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
