format: 1
title: PCT-Prompt beside the plain Transformer, on parts of shapes
experiment: part_segmentation
parameters: {baseline: false}
axes:
  method: [transformer, pct_prompt]
metrics: {miou: instance mIoU, class_miou: class mIoU}
published_as: Point-BERT weights
published:
  ShapeNetPart:
    - {method: transformer, miou: "85.6†", class_miou: "84.1†"}
    - {method: pct_prompt, miou: "86.2†", class_miou: "85.0†"}
claims:
  - {text: PCT-Prompt beats the plain Transformer, better: {method: pct_prompt}, than: [{method: transformer}]}
notes:
  - The verdict is on instance mIoU.
