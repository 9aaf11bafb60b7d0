#!/bin/sh
# Tunes this node and installs Trimtab's agent. Run it as root when the node boots; a second run changes nothing.
here=$(dirname "$0")
if [ ! -e "$here/node.json" ]; then
    echo "trimtab: $here/node.json is not there, so there is nothing to install"
    exit 0
fi
python=$(sh "$here/find-python.sh" ${TRIMTAB_PYTHON:+"$TRIMTAB_PYTHON"} | sed -n 's/^python=//p')
if [ -z "$python" ]; then
    echo "trimtab: this node needs Python 3.9 or later; name one in TRIMTAB_PYTHON" >&2
    exit 1
fi
exec "$python" -I "$here/trimtab" bootstrap "$here/node.json" "$@"
