---
- name: Build the virtualenv from the index or the wheelhouse
  vars:
    __tagger_wheels: "{{ query('ansible.builtin.fileglob', tagger_wheelhouse ~ '/*.whl') if tagger_wheelhouse else [] }}"
    __tagger_pip_wheel: "{{ __tagger_wheels | map('basename') | select('match', 'pip-') | sort | first | default('') }}"
    __tagger_staging: "{{ __tagger_venv }}/wheels"
    __tagger_source: "{{ ['--no-index', '--find-links', __tagger_staging] if tagger_wheelhouse else [] }}"
    # A wheel of pip runs as it is, so a host with one needs no ensurepip.
    __tagger_pip: "{{ [__tagger_staging ~ '/' ~ __tagger_pip_wheel ~ '/pip'] if __tagger_pip_wheel else ['-m', 'pip'] }}"
  block:
    - name: Refuse an empty wheelhouse
      ansible.builtin.fail:
        msg: tagger_wheelhouse is {{ tagger_wheelhouse }}, and the controller has no wheels there.
      when: tagger_wheelhouse is truthy and __tagger_wheels is falsy

    - name: See whether Python can install pip
      ansible.builtin.command:
        argv: ["{{ agent_python }}", -I, -c, import ensurepip]
      register: __tagger_ensurepip
      changed_when: false
      failed_when: false
      when: __tagger_pip_wheel is falsy

    # Only Debian and its kin package it apart.
    - name: Install ensurepip
      ansible.builtin.apt:
        name: "{{ agent_python | basename }}-venv"
        update_cache: true
      when: __tagger_ensurepip.rc | default(0) != 0

    - name: Make the virtualenv
      ansible.builtin.command:
        argv: "{{ [agent_python, '-I', '-m', 'venv', __tagger_venv] + (['--without-pip'] if __tagger_pip_wheel else []) }}"
      changed_when: true

    - name: Copy the wheelhouse
      ansible.builtin.copy:
        src: "{{ __tagger_wheels | first | dirname }}/"
        dest: "{{ __tagger_staging }}/"
        mode: "0644"
        directory_mode: "0755"
      diff: false
      when: tagger_wheelhouse is truthy

    - name: Install the tagger's libraries
      ansible.builtin.command:
        argv: "{{ [__tagger_python, '-I'] + __tagger_pip + ['install'] + __tagger_source + ['pip'] + tagger_requirements }}"
      changed_when: true

    - name: Remove the copied wheels
      ansible.builtin.file:
        path: "{{ __tagger_staging }}"
        state: absent
      when: tagger_wheelhouse is truthy

    - name: Let the tagger's user read the virtualenv, whatever root's umask
      ansible.builtin.file:
        path: "{{ __tagger_venv }}"
        state: directory
        mode: u=rwX,go=rX
        recurse: true
        follow: false
