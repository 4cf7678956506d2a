format: 1
title: The number k of DGCNN's neighbours
experiment: few_shot
parameters: {method: penet}
axes:
  neighbors: [5, 10, 20, 40]
  fold: [S0, S1]
seeded: [learner_seed]  # the axis changes a learner, so each seed needs its own
figure: curve
published_as: legacy, 2-way 1-shot
published:
  S3DIS:
    - {neighbors: 20, miou: "70.04"}
    - {neighbors: 40, miou: "67.7"}
  ScanNet:
    - {neighbors: 20, miou: "68.86"}
claims:
  - {text: k = 20 is best, better: {neighbors: 20}, than: [{neighbors: 5}, {neighbors: 10}, {neighbors: 40}]}
notes:
  - The paper's text names k = 5, 20 and 40; 10 is our choice. Each k pre-trains its own intrinsic learner.
