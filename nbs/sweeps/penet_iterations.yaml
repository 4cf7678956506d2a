format: 1
title: The number M of PAM iterations
experiment: few_shot
parameters: {method: penet}
axes:
  iterations: [1, 2, 3]
  fold: [S0, S1]
figure: curve
published_as: legacy, 2-way 1-shot
published:
  S3DIS:
    - {iterations: 1, miou: "67.22‡"}
    - {iterations: 2, miou: "70.04"}
    - {iterations: 3, miou: "68.07‡"}
claims:
  - {text: M = 2 is best, better: {iterations: 2}, than: [{iterations: 1}, {iterations: 3}], where: {preset: paper}}
