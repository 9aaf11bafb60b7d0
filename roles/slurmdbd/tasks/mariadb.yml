---
- name: Refuse settings that only an outside database can have
  ansible.builtin.fail:
    msg: >-
      slurmdbd_settings has {{ __stray | join(', ') }} but no StorageHost. The MariaDB that Trimtab sets up
      knows slurmdbd by its Unix user and needs none of them; for your own database, set StorageHost.
  vars:
    __stray: "{{ slurmdbd_settings | select('match', '(?i)Storage(User|Pass|Loc|Port)$') }}"
  when: __stray | length > 0

- name: Set up a new MariaDB
  when: "'mariadb-server' not in ansible_facts.trimtab.packages"
  block:
    - name: Size MariaDB for slurmdbd before it first starts
      ansible.builtin.copy:
        src: 60-trimtab-slurmdbd.cnf
        dest: /etc/mysql/mariadb.conf.d/
        mode: "0644"
        directory_mode: "0755"

    - name: Say that MariaDB would be installed
      ansible.builtin.debug:
        msg: Would install mariadb-server, and create the database slurm_acct_db
      changed_when: true
      when: ansible_check_mode

    - name: Install MariaDB
      ansible.builtin.apt:
        name: mariadb-server
        install_recommends: false
        update_cache: true
        lock_timeout: 300
      when: not ansible_check_mode

- name: Set up the database
  when: "'mariadb-server' in ansible_facts.trimtab.packages or not ansible_check_mode"
  block:
    - name: Run MariaDB
      ansible.builtin.systemd_service:
        name: mariadb
        enabled: true
        state: started

    # The socket tells MariaDB who connects, so there is no password to keep.
    - name: Create the database and its user
      ansible.builtin.command:
        argv: [mariadb]
        stdin: |
          CREATE USER IF NOT EXISTS slurm@localhost IDENTIFIED VIA unix_socket;
          GRANT ALL ON slurm_acct_db.* TO slurm@localhost;
          CREATE DATABASE IF NOT EXISTS slurm_acct_db;
        creates: /var/lib/mysql/slurm_acct_db
