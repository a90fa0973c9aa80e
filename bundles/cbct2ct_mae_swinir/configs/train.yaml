# The whole recipe, with the paper's network and numbers. It needs a GPU; add small.yaml for a CPU.
# Every plain setting can be overridden, as in --batch_size 8.

dataset_dir: null
output_dir: null
ct_dir: null  # more CTs to simulate CBCTs from, under any names
unlabelled_dir: null  # more CBCTs and CTs for pretraining, under any names
split_file: null  # your own split, in place of a drawn one
init_dir: null  # a model to start from
vgg_file: null  # VGG16 weights, in place of the download
anatomy: null  # these two are recorded in the model
data_source: null
resume: false
minutes: null  # for the whole recipe
max_steps: null  # for each stage
seed: 0

# Data
air_value: null  # the CBCTs' value for air, if it cannot be told
spacing_mm: 1.0
pixel_range: 1.0  # above 1, a scan's own pixels are taken if they are within this factor of spacing_mm
window_hu: [-1024, 3071]
crop_pixels: 160
exclude_moved_gas: true
mask_margin_mm: 0.0
validation_share: 0.2
validation_slices: 512
validate_every: 1000
profile: synthrad2023

# CTs without a CBCT
simulations: 24  # slices of each one that is held out, to validate on; with 0 they all serve only pretraining
simulated_share: 0.5  # of the crops, beside real pairs
simulation_dir: null  # keeps the outlined CTs for other runs

# Augmentation
flips: true
warp: 0.0
shading: 0.0
inserts: 0.0
imitation: 0.0
narrowing: 0.0

# Network
network: "@swin"
swin_version: 1
global_branch: false
width: 180
depths: [6, 6, 6, 6, 6, 6]
heads: 6
group_tokens: [64, 32, 0, 32, 16, 0]
drop_path: 0.1
cnn_channels: [64, 128, 256, 512]
levelled_channels: [16, 48, 80, 112, 144]
coarse_channels: [32, 64, 96, 128, 128]  # these six for the two-stage network
fine_stage: "@fine_unet"
fine_channels: [32, 48, 64, 80]
fine_pixels: 112  # the side of the part of each crop that the fine stage learns from
fine_share: 0.8  # of its change, in prediction. With all of it, faint things lose a fifth to a third of their contrast.
freeze_coarse: false  # keep the coarse stage of init_dir, whose fine stage may be another
gain: 1.0

# Stages. Each lasts its steps if they are given, and otherwise the epochs.
stages: [pretrain, finetune_l1, finetune_mse, finetune_perceptual]
epochs: 100
batch_size: 16
optimizer: adam
schedule: constant
warmup_share: 0.0
pretrain_batch_size: 24
patch_pixels: 8
hidden_share: 0.75
feature_weight: 0.05
pretrain_learning_rate: 1.0e-4
l1_learning_rate: 1.0e-4
mse_learning_rate: 2.0e-5
perceptual_learning_rate: 1.0e-5
pretrain_steps: null
l1_steps: null
mse_steps: null
perceptual_steps: null
pretrain_time_share: 0.2
l1_time_share: 0.5
mse_time_share: 0.15
perceptual_time_share: 0.15

# Machine
device: auto
mixed_precision: true  # where the hardware is faster in it
checkpointing: true
micro_batch_size: 4
workers: null
checkpoint_seconds: 60

# Wiring
bundle_root: {_target_: synthct.hosting.bundle_root, package: scripts.cbct2ct}
swin:
  name: swin
  version: "@swin_version"
  width: "@width"
  depths: "@depths"
  heads: "@heads"
  global_branch: "@global_branch"
  group_tokens: "@group_tokens"
  drop_path: "@drop_path"
  gain: "@gain"
cnn:
  name: cnn
  channels: "@cnn_channels"
  gain: "@gain"
levelled:
  name: levelled
  channels: "@levelled_channels"
fine_unet:
  name: unet
  channels: "@fine_channels"
two_stage:
  name: two_stage
  channels: "@coarse_channels"
  fine: "@fine_stage"
  window: "@fine_pixels"
  fine_share: "@fine_share"
  frozen: "@freeze_coarse"
network_def:
  _target_: scripts.cbct2ct.networks.build_network
  description: "@network"
  seed: "@seed"
  checkpointing: "@checkpointing"
inferer:
  _target_: synthct.inferer.WholeSliceInferer
  mixed_precision: "@mixed_precision"
slicing:
  _target_: synthct.slicing.Slicing
  spacing_mm: "@spacing_mm"
  window_hu: "@window_hu"
  crop_pixels: "@crop_pixels"
  pixel_range: "@pixel_range"
augmentation:
  _target_: scripts.cbct2ct.stages.pair_augmentation
  slicing: "@slicing"
  flips: "@flips"
  warp: "@warp"
  shading: "@shading"
  inserts: "@inserts"
  imitation: "@imitation"
  narrowing: "@narrowing"
l1_loss: {_target_: scripts.cbct2ct.losses.masked_l1, _mode_: callable}
known_stages:
  - _target_: scripts.cbct2ct.stages.Pretraining
    name: pretrain
    loss: "@l1_loss"
    augmentation:
      _target_: scripts.cbct2ct.stages.pretraining_augmentation
      flips: "@flips"
      patch_pixels: "@patch_pixels"
      hidden_share: "@hidden_share"
    learning_rate: "@pretrain_learning_rate"
    batch_size: "@pretrain_batch_size"
    epochs: "@epochs"
    steps: "@pretrain_steps"
    time_share: "@pretrain_time_share"
  - _target_: scripts.cbct2ct.stages.Finetuning
    name: finetune_l1
    loss: "@l1_loss"
    augmentation: "@augmentation"
    learning_rate: "@l1_learning_rate"
    batch_size: "@batch_size"
    epochs: "@epochs"
    steps: "@l1_steps"
    time_share: "@l1_time_share"
  - _target_: scripts.cbct2ct.stages.Finetuning
    name: finetune_mse
    loss: {_target_: scripts.cbct2ct.losses.masked_mse, _mode_: callable}
    augmentation: "@augmentation"
    learning_rate: "@mse_learning_rate"
    batch_size: "@batch_size"
    epochs: "@epochs"
    steps: "@mse_steps"
    time_share: "@mse_time_share"
  - _target_: scripts.cbct2ct.stages.Finetuning
    name: finetune_perceptual
    loss:
      _target_: scripts.cbct2ct.losses.PerceptualLoss
      vgg_file: "@vgg_file"
      feature_weight: "@feature_weight"
    augmentation: "@augmentation"
    learning_rate: "@perceptual_learning_rate"
    batch_size: "@batch_size"
    epochs: "@epochs"
    steps: "@perceptual_steps"
    time_share: "@perceptual_time_share"
job:
  _target_: synthct.training.recipe.Recipe
  data:
    _target_: synthct.training.data.TrainingData
    dataset_dir: "@dataset_dir"
    modality: cbct
    reading:
      _target_: scripts.cbct2ct.pipeline.training_reading
      air_value: "@air_value"
      exclude_moved_gas: "@exclude_moved_gas"
      mask_margin_mm: "@mask_margin_mm"
    validation_share: "@validation_share"
    unlabelled_dir: "@unlabelled_dir"
    ct_dir: "@ct_dir"
    simulations:
      _target_: synthct.training.simulated.Simulations
      count: "@simulations"
      share: "@simulated_share"
      seed: "@seed"
      folder: "@simulation_dir"
      minutes: "@minutes"
      max_steps: "@max_steps"
    split_file: "@split_file"
    anatomy: "@anatomy"
    source: "@data_source"
  options:
    _target_: synthct.training.trainer.EngineOptions
    device: {_target_: synthct.devices.choose_device, name: "@device"}
    optimization:
      _target_: synthct.training.optimization.Optimization
      optimizer: "@optimizer"
      schedule: "@schedule"
      warmup_share: "@warmup_share"
    micro_batch_size: "@micro_batch_size"
    mixed_precision: "@mixed_precision"
    validate_every: "@validate_every"
    checkpoint_seconds: "@checkpoint_seconds"
    workers: "@workers"
  output_dir: "@output_dir"
  network: "@network_def"
  network_description: "@network"
  build_network: {_target_: scripts.cbct2ct.networks.build_network, _mode_: callable}
  slicing: "@slicing"
  inferer: "@inferer"
  known_stages: "@known_stages"
  stages: "@stages"
  settings: "$@given.values"
  seed: "@seed"
  validation_slices: "@validation_slices"
  profile: "@profile"
  init_dir: "@init_dir"
  minutes: "@minutes"
  max_steps: "@max_steps"
  resume: "@resume"

run: {_target_: synthct.workflow.run_job}
training: "%run"
