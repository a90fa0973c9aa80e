# Overlay: CycleGAN, the first row of the paper's table.
network: "@cyclegan"
skipped_stages: [pretrain]
slice_correspondence: false
learning_rate: "@cyclegan_learning_rate"
weight_decay: 0.0
