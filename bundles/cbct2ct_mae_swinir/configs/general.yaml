# Overlay: the shipped model's recipe, for real pairs, CTs alone, or both. About 40 minutes on two CPU cores.
network: "@levelled"
stages: [finetune_l1]

spacing_mm: 3.0
crop_pixels: 96
mask_margin_mm: 5.0
validation_slices: 96
validate_every: 400

simulations: 96
simulated_share: 0.8

flips: false
warp: 0.1
shading: 0.08
inserts: 0.3
imitation: 0.15
narrowing: 0.35

batch_size: 16
micro_batch_size: 16
optimizer: soap
schedule: cosine
warmup_share: 0.03
l1_learning_rate: 1.5e-3
l1_steps: 6000

workers: 1  # makes crops while the optimiser leaves a core idle
checkpointing: false
checkpoint_seconds: 30
