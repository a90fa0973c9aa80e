# Overlay, after general.yaml: a U-Net that redraws each slice at 3 mm. It is quick to train, and blurs.
network: "@levelled"
spacing_mm: 3.0
pixel_range: 1.0
crop_pixels: 96
batch_size: 16
micro_batch_size: 16
l1_learning_rate: 1.5e-3
