---
argument_specs:
  main:
    short_description: Find each host's Python and Slurm, changing nothing
    description:
      - Sets C(ansible_facts.trimtab), which the other roles read, or C(preflight_refusal) with the cause.
    options:
      preflight_controller:
        description: The inventory name of the host that runs the primary slurmctld.
        type: str
        default: ""
      preflight_slurm_conf:
        description: This host's slurm.conf, if Trimtab does not find it by itself.
        type: raw
        default: "{{ slurm_conf_path | default(none) }}"
      preflight_live:
        description: Also compare the controller's files with the running slurmctld.
        type: bool
        default: false
  inventory:
    short_description: Refuse an inventory that is empty, contradicts itself, or is not read as it was typed
    description:
      - Every playbook starts with this. The variables here are those that several roles share.
    options:
      slurm_conf_path:
        description: A host's slurm.conf, if Trimtab does not find it by itself.
        type: str
      slurm_version:
        description:
          - A release of Slurm such as V("24.11"), or a version such as V("24.11.5") or V("24.11.5-1").
          - New hosts get it, and Slurm's packages are held.
        type: str
      slurm_package_source:
        description:
          - Where Slurm's packages come from, if not from the hosts' own repositories.
          - A folder on the hosts or on the machine that runs Ansible, a repository's URL, or a C(deb) line for apt.
        type: str
      slurm_package_key:
        description: A file on the machine that runs Ansible, with the ASCII-armoured key that signs that repository.
        type: path
      trimtab_allow_restart:
        description: Whether Slurm's daemons and munged may be restarted. By default, only on a cluster that Trimtab provisioned.
        type: bool
      trimtab_allow_reload:
        description: Whether systemd may be reloaded on a host that runs a job, which can cut containers off from their GPUs.
        type: bool
      trimtab_allow_state_move:
        description: Whether the controller's state may be moved to a new C(StateSaveLocation).
        type: bool
      trimtab_allow_job_loss:
        description: Whether to make a change although it would end running jobs, or leave queued jobs unable to start.
          This also allows a lockout.
        type: bool
      trimtab_allow_lockout:
        description: Whether to make a change after which some users could no longer submit jobs.
        type: bool
      trimtab_allow_empty_head:
        description: Whether to start an empty controller in the place of one whose host or state was lost, which ends all jobs.
        type: bool
      trimtab_allow_empty_database:
        description: Whether to carry on with an empty accounting database in the place of one that was lost.
        type: bool
      slurm_accounts:
        description:
          - The accounts, as the module C(slurm_accounts) takes it.
          - If you do not set it, accounts are left as they are. An empty mapping undoes all that Trimtab has done to
            accounts.
        type: dict
      slurm_accounts_file:
        description: Where C(playbooks/export_accounts.yml) writes the tree, on the machine that runs Ansible.
        type: path
      pam_slurm_adopt:
        description: Whether users need a job on a compute node in order to SSH to it. The login then becomes part of
          that job.
        type: bool
      backup_dir:
        description:
          - The folder of archives for C(backup.yml) and C(restore.yml), on the machine that runs Ansible.
          - A restore takes the newest there, or the archive whose own folder this is.
        type: path
      backup_database:
        description: Set it to false to leave the accounting database out of a backup.
        type: bool
      upgrade_at_once:
        description: How many nodes, or login hosts, C(upgrade.yml) takes together after the first. The default is 20.
        type: int
      upgrade_packages:
        description: Other packages that must change together with Slurm's, such as a SPANK plugin's, as C(name) or C(name=version).
        type: list
        elements: str
      upgrade_dir:
        description:
          - The folder, on the head and the database host, for the rehearsal and for the copies of the database and the state.
          - The default is C(/var/lib/trimtab-upgrade).
        type: str
      upgrade_rehearse:
        description: Set it to false to upgrade where the database or the controller cannot be tried on a copy first.
        type: bool
      upgrade_take_over:
        description: The id of a run of C(upgrade.yml) that you know to be dead, as the message of its refusal gives it.
        type: str
      restore_confirm:
        description: Set it to true to restore. Without it, C(restore.yml) only says what it would do.
        type: bool
      restore_database:
        description:
          - By default, an accounting database that has survived is kept, and one that was lost is loaded from the
            backup.
          - V(true) saves a copy of the database and loads the backup's. V(false) keeps any database that is not empty.
        type: bool
      restore_state:
        description:
          - By default, the controller's state is kept if it is newer than the backup.
          - V(true) saves a copy of it and uses the backup's. V(false) keeps it whatever its age.
        type: bool
      restore_files:
        description: Set it to true to replace files and keys that are newer than the backup, after saving a copy of them.
        type: bool
      restore_id_gap:
        description:
          - How many job ids to skip after the highest that any node has seen, 100,000 unless set.
          - One more is skipped for each second since the backup.
        type: int
      trimtab_wheelhouse:
        description: A folder with the services' libraries on the machine that runs Ansible, for hosts that cannot reach
          a package index.
        type: str
      trimtab_other_variables:
        description: Variables of your own, or of other roles, whose names are so like one of Trimtab's that they would
          be refused as misspellings. Trimtab also ignores a C(cluster_) variable that you list here.
        type: list
        elements: str
