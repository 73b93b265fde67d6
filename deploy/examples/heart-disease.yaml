# The four UCI hospitals. The outcome is coronary disease at angiography.
name: heart-disease
target: {column: num, classes: {healthy: [0], disease: [1, 2, 3, 4]}}
features:
  age: {type: number, unit: years, range: [18, 110]}
  sex: {type: category, values: [female, male]}
  cp: {type: category, values: [typical angina, atypical angina, non-anginal, asymptomatic]}
  # The table has 0 where these two were not measured. Outside its range, a value counts as missing.
  trestbps: {type: number, unit: mmHg, range: [60, 260]}
  chol: {type: number, unit: mg/dL, range: [60, 700]}
  fbs: {type: boolean}
  restecg: {type: category, values: [normal, st-t abnormality, lv hypertrophy]}
  thalch: {type: number, unit: beats/min, range: [40, 250]}
  exang: {type: boolean}
  oldpeak: {type: number, unit: mm, range: [-5, 10]}
  slope: {type: category, values: [upsloping, flat, downsloping]}
evaluation: {subgroups: [sex]}
