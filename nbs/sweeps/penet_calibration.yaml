format: 1
title: The weight of the calibration loss
experiment: few_shot
parameters: {method: penet}
axes:
  calibration_weight: [0.1, 0.5, 1, 2]
  fold: [S0, S1]
figure: curve
published_as: legacy, 2-way 1-shot
published:
  S3DIS:
    - {calibration_weight: 1, miou: "70.04"}
  ScanNet:
    - {calibration_weight: 1, miou: "68.86"}
claims:
  - text: λ = 1 is best
    better: {calibration_weight: 1}
    than: [{calibration_weight: 0.1}, {calibration_weight: 0.5}, {calibration_weight: 2}]
    where: {preset: paper}
notes:
  - The paper's text names λ = 1 and 2; the smaller values are our choice.
