---
- name: Make a key, unless the package or an earlier run has
  ansible.builtin.command:
    argv: [runuser, --user=munge, --, /usr/sbin/mungekey, --create]
    creates: /etc/munge/munge.key
  run_once: true
  delegate_to: "{{ munge_key_host }}"

- name: Share the key and run munged
  # In check mode a bare host has neither a key to read nor a service to ask.
  when: "'munge' in hostvars[munge_key_host].ansible_facts.trimtab.packages"
  block:
    - name: Read the key
      ansible.builtin.slurp:
        src: /etc/munge/munge.key
      run_once: true
      delegate_to: "{{ munge_key_host }}"
      register: __munge_key
      no_log: true

    - name: Install the key
      ansible.builtin.copy:
        content: "{{ __munge_key.content | b64decode }}"
        dest: /etc/munge/munge.key
        owner: munge
        group: munge
        mode: "0600"
        backup: true
      when: inventory_hostname != munge_key_host
      register: __munge_copy
      diff: false
      no_log: true

    - name: Run munged with that key
      ansible.builtin.systemd_service:
        name: munge
        enabled: true
        state: "{{ 'restarted' if __munge_copy is changed else 'started' }}"
      when:
        - "'munge' in ansible_facts.trimtab.packages"
        - __munge_copy is changed or 'munge' not in ansible_facts.trimtab.services
