# Overlay: the CNN baseline, which trains with the L1 stage alone.
network: "@cnn"
stages: [finetune_l1]
