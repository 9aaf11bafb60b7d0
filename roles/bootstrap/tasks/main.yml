---
- name: Publish or withdraw the bootstrap for nodes that boot later
  trimtab.hpc.bootstrap_publish:
    path: "{{ __bootstrap_dir }}"
    state: "{{ bootstrap_state }}"
    scripts:
      bootstrap.sh: "{{ lookup('ansible.builtin.file', 'bootstrap.sh', rstrip=false) }}"
      find-python.sh: "{{ lookup('ansible.builtin.file', role_path ~ '/../preflight/files/find-python.sh', rstrip=false) }}"
    tuning: "{{ bootstrap_tuning }}"
    files: "{{ bootstrap_files }}"
  when: __bootstrap_dir is truthy
