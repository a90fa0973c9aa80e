# Overlay: the shipped model's recipe, for real pairs, CTs alone, or both. It trains for 90 minutes at most.
network: "@two_stage"
stages: [finetune_l1]
minutes: 90

spacing_mm: 1.15
pixel_range: 1.35
crop_pixels: 320
mask_margin_mm: 5.0
validation_slices: 32
validate_every: 400

simulated_share: 0.8

flips: false
warp: 0.1
shading: 0.08
inserts: 0.3
imitation: 0.15
narrowing: 0.35

batch_size: 8
micro_batch_size: 1  # a CPU then spends nothing on air. Give a GPU the whole batch.
optimizer: soap
schedule: cosine
warmup_share: 0.03
l1_learning_rate: 2.0e-3
l1_steps: 6000

workers: 1  # simulates the crops on a second core. Give a GPU ten.
checkpointing: false
checkpoint_seconds: 30
