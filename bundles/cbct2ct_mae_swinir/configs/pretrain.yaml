# Masked pretraining alone. The scans need no CT beside them.
extends: train.yaml
stages: [pretrain]

run: {_target_: synthct.workflow.run_job}
training: "%run"
