# Overlay: CycleGAN, the first row of the paper's table.
network: "@cyclegan"
stages: [unpaired]
slice_correspondence: false
learning_rate: "@cyclegan_learning_rate"
weight_decay: 0.0
