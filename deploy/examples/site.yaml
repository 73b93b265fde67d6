# A site file for heart-disease.yaml, at a hospital whose export differs from the study.
source: patients.xlsx
patient_id: mrn
columns:
  chol: {from: Cholesterol, scale: 38.67, missing: [0]}  # mmol/L, with 0 for "not measured"
  sex: {from: SEX, values: {1: male, 2: female}}
  slope: {absent: true}
policy: {approval: manual, min_cell: 5, min_rows: 20, require_masking: true}
