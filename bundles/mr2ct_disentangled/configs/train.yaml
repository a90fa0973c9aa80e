# The whole unpaired recipe, with the paper's networks and numbers. It needs a GPU; add small.yaml for a CPU.
# Every plain setting can be overridden, as in --batch_size 2.

dataset_dir: null  # MRs and CTs, paired or not
mr_dir: null  # or a folder of each
ct_dir: null
output_dir: null
split_file: null  # your own split, in place of a drawn one
init_dir: null  # a model to start from
anatomy: null  # these two are recorded in the model
data_source: null
resume: false
minutes: null  # for the whole recipe
max_steps: null  # for each stage
keep_failed: false  # finish with a model that failed validation, to score it
seed: 0

# Data
spacing_mm: 1.0
planes: [sagittal]
crop_pixels: [180, 140]
mr_top: null  # the paper fixes 3500; by default each scan's own 99.5th percentile
validation_share: 0.2
validation_slices: 512
validate_every: 5000

# Sampling and augmentation
slice_correspondence: true
flips: true
warp: 0.0
shading: 0.0
cavity_share: 0.0

# Networks
network: "@disentangled"
width: 64
appearance_width: 64
blocks: 3
cyclegan_blocks: 9
similarity: true
instance_norm: true
padding: reflect
knee_hu: 0.0
discriminator_width: 64
discriminator_layers: 4
discriminator_scales: 3
geometry_discriminator_layers: 3

# Losses. The paper has none of the last five.
reconstruction_weight: 10.0
mr_cycle_weight: 10.0
ct_cycle_weight: 10.0
geometry_weight: 1.0
structure_weight: 0.0
signal_weight: 0.0
bright_fat: false
cavity_weight: 0.0
obscure: false

# Stages: pretrain, unpaired, harden and finetune. Each lasts its steps if they are given, and otherwise its epochs.
stages: [pretrain, unpaired]
skipped_stages: []  # those that the network cannot run
batch_size: 1
harden_batch_size: 4
finetune_batch_size: 4
optimizer: adam
momentum: 0.5
weight_decay: 1.0e-4
schedule: linear
warmup_share: 0.0
averaging_steps: 1
pretrain_learning_rate: 1.0e-4
learning_rate: 1.0e-4
cyclegan_learning_rate: 2.0e-4
harden_learning_rate: 1.0e-4
finetune_learning_rate: 1.0e-4
pretrain_epochs: 2
epochs: 200
harden_epochs: 50
finetune_epochs: 50
pretrain_steps: null
unpaired_steps: null
harden_steps: null
finetune_steps: null
pretrain_time_share: 0.02
unpaired_time_share: 0.8
harden_time_share: 0.4
finetune_time_share: 0.18

# Machine
device: auto
mixed_precision: true  # where the hardware is faster in it
workers: null
checkpoint_seconds: 60

# Wiring
bundle_root: {_target_: synthct.hosting.bundle_root, package: scripts.mr2ct}
disentangled:
  name: disentangled
  width: "@width"
  appearance_width: "@appearance_width"
  blocks: "@blocks"
  similarity: "@similarity"
  instance_norm: "@instance_norm"
  padding: "@padding"
  knee_hu: "@knee_hu"
cyclegan:
  name: cyclegan
  width: "@width"
  blocks: "@cyclegan_blocks"
  instance_norm: "@instance_norm"
  padding: "@padding"
  knee_hu: "@knee_hu"
network_def:
  _target_: scripts.mr2ct.networks.build_network
  description: "@network"
  seed: "@seed"
inferer:
  _target_: synthct.inferer.PlanesInferer
  planes: "$@slicing.planes"
  mixed_precision: "@mixed_precision"
slicing:
  _target_: synthct.slicing.CubicSlicing
  spacing_mm: "@spacing_mm"
  planes: "@planes"
  crop_pixels: "@crop_pixels"
  mr_top: "@mr_top"
sampling:
  _target_: scripts.mr2ct.sampling.Sampling
  corresponding: "@slice_correspondence"
  flips: "@flips"
  warp: "@warp"
  shading: "@shading"
  cavity_share: "@cavity_share"
known_stages:
  - _target_: scripts.mr2ct.stages.Pretraining
    name: pretrain
    sampling: "@sampling"
    averaging: 1
    learning_rate: "@pretrain_learning_rate"
    batch_size: "@batch_size"
    epochs: "@pretrain_epochs"
    steps: "@pretrain_steps"
    time_share: "@pretrain_time_share"
  - _target_: scripts.mr2ct.stages.UnpairedTraining
    name: unpaired
    slicing: "@slicing"
    weights:
      _target_: scripts.mr2ct.adversarial.Weights
      reconstruction: "@reconstruction_weight"
      mr_cycle: "@mr_cycle_weight"
      ct_cycle: "@ct_cycle_weight"
      geometry: "@geometry_weight"
      structure: "@structure_weight"
    physics:
      _target_: scripts.mr2ct.physics.Physics
      signal_weight: "@signal_weight"
      bright_fat: "@bright_fat"
      cavity_weight: "@cavity_weight"
      obscure: "@obscure"
    judges:
      _target_: scripts.mr2ct.adversarial.Judges
      width: "@discriminator_width"
      layers: "@discriminator_layers"
      scales: "@discriminator_scales"
      geometry_layers: "@geometry_discriminator_layers"
      padding: "@padding"
    sampling: "@sampling"
    averaging: "@averaging_steps"
    learning_rate: "@learning_rate"
    batch_size: "@batch_size"
    epochs: "@epochs"
    steps: "@unpaired_steps"
    time_share: "@unpaired_time_share"
  - _target_: scripts.mr2ct.stages.Hardening
    name: harden
    slicing: "@slicing"
    sampling: "@sampling"
    averaging: "@averaging_steps"
    learning_rate: "@harden_learning_rate"
    batch_size: "@harden_batch_size"
    epochs: "@harden_epochs"
    steps: "@harden_steps"
    time_share: "@harden_time_share"
  - _target_: scripts.mr2ct.stages.Finetuning
    name: finetune
    sampling: "@sampling"
    averaging: "@averaging_steps"
    learning_rate: "@finetune_learning_rate"
    batch_size: "@finetune_batch_size"
    epochs: "@finetune_epochs"
    steps: "@finetune_steps"
    time_share: "@finetune_time_share"
job:
  _target_: synthct.training.recipe.Recipe
  data:
    _target_: scripts.mr2ct.data.MrData
    dataset_dir: "@dataset_dir"
    mr_dir: "@mr_dir"
    ct_dir: "@ct_dir"
    modality: mr
    validation_share: "@validation_share"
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
      momentum: "@momentum"
      weight_decay: "@weight_decay"
    mixed_precision: "@mixed_precision"
    validate_every: "@validate_every"
    checkpoint_seconds: "@checkpoint_seconds"
    workers: "@workers"
  output_dir: "@output_dir"
  network: "@network_def"
  network_description: "@network"
  build_network: {_target_: scripts.mr2ct.networks.build_network, _mode_: callable}
  slicing: "@slicing"
  inferer: "@inferer"
  known_stages: "@known_stages"
  stages: "@stages"
  skipped_stages: "@skipped_stages"
  settings: "$@given.values"
  seed: "@seed"
  validation_slices: "@validation_slices"
  init_dir: "@init_dir"
  minutes: "@minutes"
  max_steps: "@max_steps"
  resume: "@resume"
  keep_failed: "@keep_failed"

run: {_target_: synthct.workflow.run_job}
training: "%run"
