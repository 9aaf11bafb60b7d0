---
- name: Set up MariaDB, unless the database is elsewhere
  ansible.builtin.include_tasks: mariadb.yml
  when: __slurmdbd_local

- name: Write slurmdbd.conf
  ansible.builtin.copy:
    content: "# Trimtab writes this file from slurmdbd_settings.\n{{ __slurmdbd_defaults | trimtab.hpc.slurm_lines(slurmdbd_settings) }}"
    dest: /etc/slurm/slurmdbd.conf
    owner: slurm
    group: slurm
    mode: "0600"
    backup: true
  register: __slurmdbd_conf
  diff: false
  no_log: "{{ __slurmdbd_secret }}"

- name: Start slurmdbd, or go back to its earlier settings
  when: __slurmdbd_installed
  block:
    - name: Run slurmdbd
      ansible.builtin.systemd_service:
        name: slurmdbd
        enabled: true
        state: "{{ 'restarted' if __slurmdbd_conf is changed else 'started' }}"

    - name: Wait until slurmdbd listens, which it does once it has its database
      ansible.builtin.wait_for:
        port: "{{ __slurmdbd_given.dbdport | default(6819) }}"
        timeout: 60
      when: not ansible_check_mode
  rescue:
    - name: Read slurmdbd's log
      ansible.builtin.command:
        argv: [journalctl, --unit=slurmdbd, --lines=15, --output=cat, --no-pager]
      register: __slurmdbd_log
      changed_when: false

    - name: Go back
      when: __slurmdbd_conf.backup_file is defined
      block:
        - name: Put the earlier slurmdbd.conf back
          ansible.builtin.copy:
            src: "{{ __slurmdbd_conf.backup_file }}"
            dest: /etc/slurm/slurmdbd.conf
            remote_src: true
            owner: slurm
            group: slurm
            mode: "0600"
          diff: false

        - name: Restart slurmdbd with it
          ansible.builtin.systemd_service:
            name: slurmdbd
            state: restarted

    - name: Fail with the log
      ansible.builtin.fail:
        msg: "slurmdbd did not come up. It logged:\n{{ __slurmdbd_log.stdout }}"
