---
# A hand-made cluster with a running job and a prolog that floods the controller is audited, cured and reverted.
scenario:
  test_sequence: [destroy, create, prepare, side_effect, converge, idempotence, verify, destroy]
