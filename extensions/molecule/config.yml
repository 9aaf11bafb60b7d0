---
# Shared by the scenarios. RELEASE in the environment picks the hosts' Debian release.
prerun: false  # Test the checkout, not an installed copy.
ansible:
  env:
    ANSIBLE_COLLECTIONS_PATH: ${MOLECULE_PROJECT_DIRECTORY}/collections
    ANSIBLE_PIPELINING: "true"
    ANSIBLE_DISPLAY_SKIPPED_HOSTS: "false"
    ANSIBLE_HOST_KEY_CHECKING: "true"
    ANSIBLE_CALLBACK_RESULT_FORMAT: yaml
    AWS_EC2_METADATA_DISABLED: "true"
  executor:
    backend: ansible-playbook
    args:
      ansible_playbook:
        - --inventory=${MOLECULE_PROJECT_DIRECTORY}/inventory/lab
  playbooks:
    destroy: ../lab/destroy.yml
