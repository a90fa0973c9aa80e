# Overlay: the whole recipe in under 30 minutes on two CPU cores.
minutes: 30

# Shading spans a slice, so a crop is a whole coarse slice. Prediction keeps the scan's own detail.
spacing_mm: 4.0
crop_pixels: 64
mask_margin_mm: 5.0
validation_slices: 48
validate_every: 250

flips: false
warp: 0.12
shading: 0.15
inserts: 0.3

global_branch: true
width: 32
depths: [2, 2, 2]
heads: 2
group_tokens: [16, 16, 0]
drop_path: 0.0
cnn_channels: [16, 32, 64, 128]
gain: 8.0

batch_size: 4
pretrain_batch_size: 4
patch_pixels: 4
optimizer: soap
schedule: cosine
warmup_share: 0.05
pretrain_learning_rate: 2.0e-3
l1_learning_rate: 3.0e-3
mse_learning_rate: 5.0e-5
perceptual_learning_rate: 1.0e-4
pretrain_steps: 300
l1_steps: 3800
mse_steps: 100
perceptual_steps: 200
pretrain_time_share: 0.07
l1_time_share: 0.8
mse_time_share: 0.03
perceptual_time_share: 0.1

checkpointing: false
checkpoint_seconds: 15
