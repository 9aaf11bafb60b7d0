---
agent_state: present
agent_python: /usr/bin/python3
