# Overlay, after small.yaml: go on from the shipped model with a few pairs of your own, in ten minutes on a CPU.
init_dir: "$str(@bundle_root) + '/models'"
stages: [finetune]
minutes: 10
finetune_batch_size: 16
finetune_learning_rate: 1.0e-3
finetune_steps: 2000
validate_every: 250
