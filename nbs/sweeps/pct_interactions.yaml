format: 1
title: The number N of interactions
experiment: scene_segmentation
parameters: {method: pct_prompt, baseline: false}
axes:
  interactions: [0, 1, 2, 4, 6, 8]
figure: curve
published_as: Point-BERT weights
published:
  S3DIS:
    - {interactions: 0, miou: "63.5"}
    - {interactions: 6, miou: "70.9"}
    - {interactions: 8, miou: "67.4†"}
claims:
  - {text: Interaction helps, better: {interactions: 6}, than: [{interactions: 0}]}
  - text: N = 6 is best
    better: {interactions: 6}
    than: [{interactions: 0}, {interactions: 1}, {interactions: 2}, {interactions: 4}, {interactions: 8}]
notes:
  - N = 0 is the plain Transformer.
