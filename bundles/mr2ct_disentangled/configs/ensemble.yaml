# Inference with several models, or with several of a model's CT appearance codes, or both.
extends: inference.yaml

model_dirs: "$[@model_dir]"
# How many codes of each model: the training CTs' mean, then up to 8 single CTs'. By default 1, or 3 for a lone model.
appearance_codes: null
method: weighted  # or mean, or weighted_per_model

models:
  _target_: synthct.predicting.ensemble.load_models
  folders: "@model_dirs"
  build_network: "@build_network"
  modality: mr
  device: "@chosen_device"
combination: "$@method + (', %s codes' % @appearance_codes if @appearance_codes else '')"
predictor:
  _target_: synthct.predicting.ensemble.EnsemblePredictor
  reading: {_target_: scripts.mr2ct.pipeline.reading}
  members:
    _target_: scripts.mr2ct.pipeline.members
    models: "@models"
    appearance_codes: "@appearance_codes"
    mixed_precision: "@mixed_precision"
  method: "@method"

run: {_target_: synthct.workflow.run_job}
inference: "%run"
ensemble: "%run"
