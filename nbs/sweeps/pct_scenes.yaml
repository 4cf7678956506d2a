format: 1
title: PCT-Prompt beside the plain Transformer, on scenes
experiment: scene_segmentation
parameters: {baseline: false}
axes:
  method: [transformer, pct_prompt]
metrics: {miou: mIoU, macc: mAcc, oa: OA}
figure: scenes
published_as: Point-BERT weights
published:
  S3DIS:
    - {method: transformer, miou: "63.5", macc: "75.7†"}
    - {method: pct_prompt, miou: "70.9", macc: "78.8†", oa: "90.3†"}
  DALES:
    - {method: transformer, miou: "72.0†"}
    - {method: pct_prompt, miou: "78.5†"}
claims:
  - {text: PCT-Prompt beats the plain Transformer, better: {method: pct_prompt}, than: [{method: transformer}]}
notes:
  - S3DIS is tested on Area 5.
