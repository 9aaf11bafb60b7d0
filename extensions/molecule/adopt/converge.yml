---
- name: Converge
  ansible.builtin.import_playbook: trimtab.hpc.site
  vars:
    trimtab_allow_restart: true
    tagger_enabled: "on"
    tagger_region: us-east-1
    tagger_endpoint_url: http://10.77.0.1:4566
    tagger_instance_tags: {cluster: handmade}
    tagger_comment_keys: [project]
    tagger_environment:
      AWS_ACCESS_KEY_ID: stand-in
      AWS_SECRET_ACCESS_KEY: stand-in
      AWS_EC2_METADATA_DISABLED: "true"
    slurm_hooks_replace:
      /etc/slurm/prolog.sh: "{{ lookup('ansible.builtin.env', 'MOLECULE_SCENARIO_DIRECTORY') }}/files/cured-prolog.sh"
