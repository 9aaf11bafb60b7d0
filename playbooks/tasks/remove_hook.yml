---
- name: See whether the files or the running controller still name our hook
  trimtab.hpc.cluster_facts:
    path: "{{ ansible_facts.trimtab.slurm.conf }}"
    controller: true
    live: true

- name: Remove the hook, or say why it stays
  vars:
    __named: >-
      {{ ansible_facts.trimtab.slurm.names_our_hook or ansible_facts.trimtab.cluster.live.runs_our_hook | default(true) }}
  block:
    - name: Remove the hook's files
      ansible.builtin.include_role:
        name: trimtab.hpc.tagger
        tasks_from: remove_hook.yml
      when: not __named

    - name: Note that the hook stays
      ansible.builtin.set_fact:
        trimtab_hook_pending:
          - /usr/local/libexec/trimtab stays for as long as slurm.conf or the running controller may name its hooks
      when: __named and not ansible_check_mode
