# A synthetic CT for a scan, a case or a cohort. Each goes to output_dir/CASE/sct, in its input's format.
# A case that an earlier run finished is skipped.

dataset_dir: null  # a folder of cases, one case's folder, or one scan
output_dir: null
use_masks: true  # each case's own mask.*, where it has one
model_dir: "$str(@bundle_root) + '/models'"
air_value: null  # the CBCT's value for air, if it cannot be told
device: auto
mixed_precision: true  # where the hardware is faster in it
overwrite: false
qa: true  # check each result, and write its report beside it
site_file: null  # the site's equipment attributes, tolerances and acceptances

# For one scan.
input_file: null  # in place of dataset_dir: a file or a DICOM folder
series: null  # its number or UID, among several
output_file: null  # in place of output_dir: a file, or else a folder for a DICOM series
mask_file: null
patient_id: null  # these three for a DICOM result whose source does not state them
patient_name: null
patient_position: null
planning_ct_file: null  # a file or a DICOM folder, to fill in what the CBCT did not see
planning_ct_series: null
registration_file: null  # a DICOM registration object to start from, if it does not lie with the scans
min_quality: null  # of that registration

# Wiring. The network, its pixel size and its HU window all come from the model's own model.json.
bundle_root: {_target_: synthct.hosting.bundle_root, package: scripts.cbct2ct}
imports: ["$import sys"]
opened:
  _requires_: "$sys.path.append(str(@bundle_root))"  # a packed bundle has synthct itself there
  _target_: synthct.hosting.open_bundle
  root: "@bundle_root"
build_network: {_requires_: "@opened", _target_: scripts.cbct2ct.networks.build_network, _mode_: callable}
chosen_device: {_requires_: "@opened", _target_: synthct.devices.choose_device, name: "@device"}
model:
  _target_: synthct.model.load_model
  path: "@model_dir"
  build_network: "@build_network"
  modality: cbct
  device: "@chosen_device"
models: ["@model"]
combination: null

preprocessing:
  _target_: scripts.cbct2ct.pipeline.preprocessing
  slicing: "$@model.slicing"
  air_value: "@air_value"
  min_quality: "@min_quality"
network_def: "$@model.network"
inferer:
  _requires_: "@opened"
  _target_: synthct.inferer.WholeSliceInferer
  mixed_precision: "@mixed_precision"
  progress: true
postprocessing:
  _target_: synthct.transforms.pipeline.postprocessing
  slicing: "$@model.slicing"
  preprocessing: "@preprocessing"

predictor:
  _target_: synthct.predicting.uncertainty.MirroringPredictor
  preprocessing: "@preprocessing"
  network: "@network_def"
  inferer: "@inferer"
  postprocessing: "@postprocessing"
  slicing: "$@model.slicing"
  enabled: "@qa"
checking:
  _target_: synthct.transforms.check.CheckQualityd
  modality: cbct
  models: "@models"
  site_file: "@site_file"
  enabled: "@qa"
saving:
  _target_: synthct.transforms.save.SaveScand
  models: "@models"
  ensemble: "@combination"
  site_file: "@site_file"
  patient_id: "@patient_id"
  patient_name: "@patient_name"
  patient_position: "@patient_position"
  overwrite: "@overwrite"
prediction:
  _target_: synthct.predicting.prediction.Prediction
  predictor: "@predictor"
  finishing: {_target_: synthct.transforms.view.CompleteFromCTd}
  checking: "@checking"
  saving: "@saving"
  modality: cbct
  source: "@dataset_dir"
  scan: "@input_file"
  output_dir: "@output_dir"
  output_file: "@output_file"
  for_one:
    mask: "@mask_file"
    image_series: "@series"
    planning_ct: "@planning_ct_file"
    planning_ct_series: "@planning_ct_series"
    registration_file: "@registration_file"
  use_masks: "@use_masks"
  settings: {qa: "@qa", site: "@site_file", air_value: "@air_value", min_quality: "@min_quality"}
job: "@prediction"

run: {_target_: synthct.workflow.run_job}
inference: "%run"
