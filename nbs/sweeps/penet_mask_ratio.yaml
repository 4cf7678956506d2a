format: 1
title: The diffusion learner's mask ratio
experiment: few_shot
parameters: {method: penet, shipped_start: false}
axes:
  mask_ratio: [0, 0.2, 0.4, 0.6, 0.8, 0.9]
  fold: [S0, S1]
seeded: [learner_seed]  # the axis changes a learner, so each seed needs its own
figure: curve
published_as: legacy, 2-way 1-shot
published:
  S3DIS:
    - {mask_ratio: 0.8, miou: "70.04"}
  ScanNet:
    - {mask_ratio: 0.8, miou: "68.86"}
claims:
  - {text: Masking helps, better: {mask_ratio: 0.8}, than: [{mask_ratio: 0}], where: {preset: paper}}
  - text: 80% is best
    better: {mask_ratio: 0.8}
    than: [{mask_ratio: 0}, {mask_ratio: 0.2}, {mask_ratio: 0.4}, {mask_ratio: 0.6}, {mask_ratio: 0.9}]
    where: {preset: paper}
notes:
  - The paper's text names 0, 80% and 90%; the steps between are our choice. Each ratio pre-trains its own diffusion learner.
