---
# Bare hosts become a tuned cluster.
scenario:
  test_sequence: [destroy, create, side_effect, converge, idempotence, verify, destroy]
