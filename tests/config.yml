---
# For ansible-test. This is the one file of tests/ that the collection ships.
modules:
  python_requires: ">=3.9"
