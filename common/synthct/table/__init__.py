"""``synthct table``: every row of a paper's table, trained and scored on one cohort."""

SPLIT = "patients.json"  # which cases every row trains and validates on
