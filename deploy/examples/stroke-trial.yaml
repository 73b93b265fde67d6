# The International Stroke Trial (Sandercock et al., 2011): death within 14 days, from what was
# known at randomisation. Its site columns are COUNTRY and HOSPNUM.
name: stroke-trial
target: {column: ID14, classes: {alive: [0], dead: [1]}}
features:
  RDELAY: {type: number, unit: hours}
  RCONSC: {type: category, values: [F, D, U]}
  SEX: {type: category, values: [F, M]}
  AGE: {type: number, unit: years}
  RSLEEP: {type: boolean}
  RATRIAL: {type: boolean}
  RCT: {type: boolean}
  RVISINF: {type: boolean}
  RHEP24: {type: boolean}
  RASP3: {type: boolean}
  RSBP: {type: number, unit: mmHg}
  RDEF1: &deficit {type: category, values: [N, Y, C]}  # C: cannot assess
  RDEF2: *deficit
  RDEF3: *deficit
  RDEF4: *deficit
  RDEF5: *deficit
  RDEF6: *deficit
  RDEF7: *deficit
  RDEF8: *deficit
  STYPE: {type: category, values: [TACS, PACS, POCS, LACS, OTH]}
  RXASP: {type: boolean}
