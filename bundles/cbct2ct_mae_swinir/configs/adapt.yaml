# Overlay, after general.yaml: go on from the shipped model with a few cases of your own, in ten minutes on a CPU.
init_dir: "$str(@bundle_root) + '/models'"
minutes: 10
narrowing: 0.1
l1_learning_rate: 2.0e-4
l1_steps: 400
validate_every: 50
validation_slices: 24
