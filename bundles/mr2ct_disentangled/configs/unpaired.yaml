# The adversarial stage alone. It continues the run in output_dir, or starts from the model in init_dir.
extends: train.yaml
stages: [unpaired]

run: {_target_: synthct.workflow.run_job}
training: "%run"
