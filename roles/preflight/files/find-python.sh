#!/bin/sh
# Print the first of the given interpreters that is Python 3.9 or later. With none given, try the usual places.
[ $# -gt 0 ] || set -- /usr/bin/python3 python3 python3.14 python3.13 python3.12 python3.11 python3.10 python3.9 \
    /opt/parallelcluster/pyenv/versions/*/envs/cookbook_virtualenv/bin/python
for python; do
    "$python" -c '
import sys
if sys.version_info < (3, 9):
    sys.exit(sys.stdout.write("too-old=%s is %s\n" % (sys.executable, sys.version.split()[0])) or 1)
print("python=" + sys.executable)' 2>/dev/null && break
done
exit 0
