---
# One look at everything, so that a host with nothing to change costs no task for each file.
- name: See what is installed
  ansible.builtin.find:
    paths: [/etc, /sys/fs/cgroup]
    patterns: [liveness.json, liveness.key, "*trimtab?liveness*", slurmstepd.scope]
    file_type: any
    recurse: true
    depth: 4
    get_checksum: true
  register: __liveness_survey
