# For the cohorts of `rarefed generate`, which the compose demo uses too.
name: synthetic
target:
  column: outcome
  classes:
    no_event: ['0']
    event: ['1']
features:
  age:
    type: number
    unit: years
    range: [18.0, 110.0]
  sex:
    type: category
    values: [female, male]
  systolic:
    type: number
    unit: mmHg
    range: [60.0, 260.0]
  cholesterol:
    type: number
    unit: mg/dL
    range: [80.0, 700.0]
  bmi:
    type: number
    unit: kg/m2
    range: [12.0, 70.0]
  smoker: {type: boolean}
  diabetes: {type: boolean}
  admission:
    type: category
    values: [elective, urgent, emergency]
  lab_1: {type: number}
  lab_2: {type: number}
