# Overlay: structure-constrained CycleGAN, which matches slices by position and keeps MIND.
network: "@cyclegan"
skipped_stages: [pretrain]
slice_correspondence: true
structure_weight: 5.0
learning_rate: "@cyclegan_learning_rate"
weight_decay: 0.0
