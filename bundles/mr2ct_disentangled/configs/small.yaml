# Overlay: the unpaired recipe in about 40 minutes on two CPU cores.
minutes: 50

spacing_mm: 2.0
planes: [sagittal, coronal, axial]
crop_pixels: [64, 64]
validation_slices: 192
validate_every: 1000

flips: false
warp: 0.1
shading: 0.2
cavity_share: 0.3

width: 16
appearance_width: 4
blocks: 1
cyclegan_blocks: 4
instance_norm: false
padding: zeros
knee_hu: 150.0
discriminator_width: 24
discriminator_layers: 3
discriminator_scales: 2
geometry_discriminator_layers: 2

reconstruction_weight: 3.0
mr_cycle_weight: 3.0
ct_cycle_weight: 12.0
geometry_weight: 0.2
signal_weight: 10.0
bright_fat: true  # false for fat-suppressed MRs
cavity_weight: 2.0
obscure: true

batch_size: 2
harden_batch_size: 16
optimizer: soap
momentum: 0.7
warmup_share: 0.02
averaging_steps: 200
pretrain_learning_rate: 2.0e-3
learning_rate: 1.5e-3
cyclegan_learning_rate: 1.5e-3
harden_learning_rate: 2.0e-3
finetune_learning_rate: 1.0e-3
pretrain_steps: 300
unpaired_steps: 12000
harden_steps: 9000
finetune_steps: 2500

checkpoint_seconds: 15
