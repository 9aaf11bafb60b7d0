---
# meta/argument_specs.yml describes each of these, and the two that have no default.
service_venv_python: /usr/bin/python3
service_venv_wheelhouse: ""
