# Scores against the cases' true CTs, inside their masks, written to output_dir as scores.csv and summary.json.
# It scores the synthetic CTs in prediction_dir. Without that, it first makes them as inference.yaml does.
extends: inference.yaml

prediction_dir: null
profile: synthrad2023
qa: false  # a bad result is to be scored like any other

job:
  _target_: synthct.scoring.evaluation.CohortEvaluation
  dataset_dir: "@dataset_dir"
  prediction_dir: "@prediction_dir"
  output_dir: "@output_dir"
  profile: "@profile"
  overwrite: "@overwrite"
  prediction: "@prediction"

run: {_target_: synthct.workflow.run_job}
evaluate: "%run"
evaluation: "%run"
