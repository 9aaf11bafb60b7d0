---
bootstrap_dir: ""
bootstrap_state: present
bootstrap_platform: none
bootstrap_tuning: {}
bootstrap_files: []
