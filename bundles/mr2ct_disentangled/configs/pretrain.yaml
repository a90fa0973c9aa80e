# Self-reconstruction alone.
extends: train.yaml
stages: [pretrain]

run: {_target_: synthct.workflow.run_job}
training: "%run"
