---
argument_specs:
  main:
    short_description: Install the trimtab command
    description: Installs C(/usr/local/bin/trimtab), a single file that needs only the host's Python.
    author: The Trimtab maintainers
    options:
      agent_state:
        description: Whether the command is installed.
        type: str
        choices: [present, absent]
        default: present
      agent_python:
        description: The absolute path of the host's Python 3.9 or later.
        type: str
        default: /usr/bin/python3
