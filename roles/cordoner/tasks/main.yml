---
- name: Check the cordoner's settings
  ansible.builtin.assert:
    that:
      - __cordoner_config_text is truthy
      - not __cordoner_in_cluster or (cordoner_image | trim) is truthy
    fail_msg: A {{ cordoner_mode }} needs cordoner_image, the name under which you will publish the image.
    quiet: true

- name: Install the service or render the manifests
  ansible.builtin.include_tasks: "{{ 'manifests.yml' if __cordoner_in_cluster else 'service.yml' }}"
