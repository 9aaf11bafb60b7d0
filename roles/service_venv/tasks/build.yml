---
- name: Build the virtualenv from the index or the wheelhouse
  vars:
    __service_venv_wheels: >-
      {{ query('ansible.builtin.fileglob', service_venv_wheelhouse ~ '/*.whl') if service_venv_wheelhouse else [] }}
    __service_venv_pip_wheel: >-
      {{ __service_venv_wheels | map('basename') | select('match', 'pip-') | sort | first | default('') }}
    __service_venv_staging: "{{ service_venv_path }}/wheels"
    __service_venv_source: >-
      {{ ['--no-index', '--find-links', __service_venv_staging] if service_venv_wheelhouse else [] }}
    # A wheel of pip runs as it is, so a host with one needs no ensurepip.
    __service_venv_pip: >-
      {{ [__service_venv_staging ~ '/' ~ __service_venv_pip_wheel ~ '/pip'] if __service_venv_pip_wheel
         else ['-m', 'pip'] }}
  block:
    - name: Refuse an empty wheelhouse
      ansible.builtin.fail:
        msg: The wheelhouse is {{ service_venv_wheelhouse }}, and the controller has no wheels there.
      when: service_venv_wheelhouse is truthy and __service_venv_wheels is falsy

    - name: See whether Python can install pip
      ansible.builtin.command:
        argv: ["{{ service_venv_python }}", -I, -c, import ensurepip]
      register: __service_venv_ensurepip
      changed_when: false
      failed_when: false
      when: __service_venv_pip_wheel is falsy

    # Only Debian and its kin package it apart.
    - name: Install ensurepip
      ansible.builtin.apt:
        name: "{{ service_venv_python | basename }}-venv"
        update_cache: true
      when: __service_venv_ensurepip.rc | default(0) != 0

    - name: Make the virtualenv
      ansible.builtin.command:
        argv: >-
          {{ [service_venv_python, '-I', '-m', 'venv', service_venv_path]
             + (['--without-pip'] if __service_venv_pip_wheel else []) }}
      changed_when: true

    - name: Copy the wheelhouse
      ansible.builtin.copy:
        src: "{{ __service_venv_wheels | first | dirname }}/"
        dest: "{{ __service_venv_staging }}/"
        mode: "0644"
        directory_mode: "0755"
      diff: false
      when: service_venv_wheelhouse is truthy

    - name: Install the libraries
      ansible.builtin.command:
        argv: >-
          {{ [service_venv_path ~ '/bin/python', '-I'] + __service_venv_pip + ['install'] + __service_venv_source
             + ['pip'] + service_venv_requirements }}
      changed_when: true

    - name: Remove the copied wheels
      ansible.builtin.file:
        path: "{{ __service_venv_staging }}"
        state: absent
      diff: false
      when: service_venv_wheelhouse is truthy

    - name: Let the service's user read the virtualenv, whatever root's umask
      ansible.builtin.file:
        path: "{{ service_venv_path }}"
        state: directory
        mode: u=rwX,go=rX
        recurse: true
        follow: false
