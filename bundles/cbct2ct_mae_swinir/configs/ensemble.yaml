# Inference with several models, which may differ in network and pixel size.
extends: inference.yaml

model_dirs: ["$str(@bundle_root) + '/models'", "$str(@bundle_root) + '/models/swinir'"]  # the shipped ones
method: weighted  # or mean, or weighted_per_model

models:
  _target_: synthct.predicting.ensemble.load_models
  folders: "@model_dirs"
  build_network: "@build_network"
  modality: cbct
  device: "@chosen_device"
combination: "@method"
predictor:
  _target_: synthct.predicting.ensemble.EnsemblePredictor
  reading: {_target_: scripts.cbct2ct.pipeline.reading, air_value: "@air_value", min_quality: "@min_quality"}
  members: {_target_: scripts.cbct2ct.pipeline.members, models: "@models", inferer: "@inferer"}
  method: "@method"

run: {_target_: synthct.workflow.run_job}
inference: "%run"
ensemble: "%run"
