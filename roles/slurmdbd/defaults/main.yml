---
slurmdbd_settings: {}
