format: 1
title: PENet from 2 to 6 ways
experiment: few_shot
parameters: {method: penet}
builtin: rooms  # the streets have too few classes in a fold
axes:
  n_way: [2, 3, 4, 5, 6]
  k_shot: [1, 5]
  fold: [S1]
figure: curve
claims:
  - text: On S3DIS under the legacy protocol, 6-way 1-shot stays above 50 mIoU
    better: {n_way: 6, k_shot: 1}
    than: 50
    where: {preset: paper, dataset: [s3dis, s3dis_blocks], protocol: legacy}
notes:
  - The paper draws this for fold S1 of S3DIS, and its text gives no single figure. A fold needs as many classes as ways.
