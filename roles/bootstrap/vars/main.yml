---
__bootstrap_dir: >-
  {{ bootstrap_dir or ('/opt/parallelcluster/shared/trimtab' if bootstrap_platform == 'parallelcluster' else '') }}
