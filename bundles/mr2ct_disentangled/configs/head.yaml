# Overlay, after small.yaml: the shipped model's recipe, for T1-weighted heads. It learns other sequences from those.
stages: [pretrain, unpaired, harden]
minutes: null
