---
- name: Work out the configuration
  ansible.builtin.import_tasks: describe.yml

- name: Say what to know about the nodes
  ansible.builtin.debug:
    msg: "{{ __slurm_site.notes }}"
  run_once: true
  when: __slurm_site.notes | length > 0

- name: Apply the configuration
  ansible.builtin.import_role:
    name: trimtab.hpc.slurm_apply
    rolespec_validate: false
  vars:
    slurm_apply_controller: "{{ slurm_controller_hosts[0] }}"
    slurm_apply_owner: provisioning
    slurm_apply_seed: "{{ __slurm_site.seed }}"
    slurm_apply_settings: "{{ __slurm_site.settings }}"
    slurm_apply_flags: "{{ __slurm_site.flags }}"
    slurm_apply_files: "{{ __slurm_site.files }}"

- name: Run Slurm's daemons, now and at boot
  ansible.builtin.systemd_service:
    name: "{{ item }}"
    enabled: true
    state: started
  loop: "{{ __slurm_daemons | select('in', ansible_facts.trimtab.packages) | reject('in', ansible_facts.trimtab.services) }}"
  register: __slurm_started

- name: See that a newly started slurmd stays up
  when: __slurm_started is changed and 'slurmd' in __slurm_daemons and not ansible_check_mode
  block:
    - name: Ask slurmd how it is
      ansible.builtin.command:
        argv: [scontrol, show, slurmd]
      register: __slurm_status
      until: "'Slurmd PID' in __slurm_status.stdout"
      retries: 3
      delay: 2
      changed_when: false
  rescue:
    - name: Read slurmd's log
      ansible.builtin.command:
        argv: [journalctl, --unit=slurmd, --lines=15, --output=cat, --no-pager]
      register: __slurm_log
      changed_when: false

    - name: Fail with the log
      ansible.builtin.fail:
        msg: "slurmd did not come up. It logged:\n{{ __slurm_log.stdout }}"
