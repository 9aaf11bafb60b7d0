---
galaxy_info:
  author: The Trimtab maintainers
  description: Tag EC2 instances with the Slurm jobs that run on them
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
