# Overlay, after general.yaml: a small SwinIR as the fine stage, through the paper's whole recipe.
network: "@two_stage"
fine_stage: "@swin"
width: 32
depths: [2, 2]
heads: 2
drop_path: 0.0
gain: 8.0
batch_size: 4
l1_learning_rate: 3.0e-3
fine_pixels: 64

stages: [pretrain, finetune_l1, finetune_mse, finetune_perceptual]
pretrain_batch_size: 4
pretrain_learning_rate: 2.0e-3
mse_learning_rate: 3.0e-5
perceptual_learning_rate: 1.0e-4
pretrain_steps: 300
mse_steps: 150
perceptual_steps: 400
pretrain_time_share: 0.08
l1_time_share: 0.78
mse_time_share: 0.04
perceptual_time_share: 0.1
