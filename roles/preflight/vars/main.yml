---
# Values such as auto_silent ask Ansible to search, and so do we.
__preflight_given: "{{ [ansible_python_interpreter | default('auto')] | reject('match', 'auto') | list }}"
__preflight_words: "{{ __preflight_given | map('regex_replace', '^/usr/bin/env +', '') | map('quote') | join(' ') }}"
__preflight_found: "{{ __preflight_python.stdout_lines | select('match', 'python=') | map('regex_replace', '^python=', '') }}"
__preflight_old: "{{ __preflight_python.stdout_lines | select('match', 'too-old=') | map('regex_replace', '^too-old=', '') }}"
