---
galaxy_info:
  author: The Trimtab maintainers
  description: Install the trimtab command
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
