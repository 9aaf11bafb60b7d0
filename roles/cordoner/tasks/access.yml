---
# The caller names the virtualenv's Python: a variable of an include outranks a fact, and one of a task does not.
- name: Bring the service account and its kubeconfig to the wanted state
  trimtab.hpc.cordoner_access:
    kubeconfig: "{{ cordoner_admin_kubeconfig }}"
    context: "{{ cordoner_admin_context }}"
    objects: "{{ __cordoner_access }}"
    state: "{{ __cordoner_state }}"
    dest: "{{ __cordoner_kubeconfig }}"
    owner: root
    group: "{{ __cordoner_name }}"
    mode: "0640"
  register: __cordoner_access_written
