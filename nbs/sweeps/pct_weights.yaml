format: 1
title: Pre-trained weights, with and without the prompt
experiment: scene_segmentation
parameters: {baseline: false}
inputs:
  act: an ACT checkpoint
  point_mae: a Point-MAE checkpoint
  maskpoint: a MaskPoint checkpoint
  point_bert: a Point-BERT checkpoint
  recon: a ReCon checkpoint
  pointdif: a PointDif checkpoint
axes:
  pretraining:
    none: {weights: ""}
    ours: {weights: diffusion}
    ACT: {weights: $act}
    Point-MAE: {weights: $point_mae}
    MaskPoint: {weights: $maskpoint}
    Point-BERT: {weights: $point_bert}
    ReCon: {weights: $recon}
    PointDif: {weights: $pointdif}
  method: [transformer, pct_prompt]
published:
  S3DIS:
    - {pretraining: Point-BERT, method: transformer, miou: "63.5"}
    - {pretraining: Point-BERT, method: pct_prompt, miou: "70.9"}
claims:
  - {text: The prompt helps, better: {method: pct_prompt}, than: [{method: transformer}]}
  - {text: ACT's weights help, better: {pretraining: ACT}, than: &none [{pretraining: none}], where: &prompt {method: pct_prompt}}
  - {text: Point-MAE's weights help, better: {pretraining: Point-MAE}, than: *none, where: *prompt}
  - {text: MaskPoint's weights help, better: {pretraining: MaskPoint}, than: *none, where: *prompt}
  - {text: Point-BERT's weights help, better: {pretraining: Point-BERT}, than: *none, where: *prompt}
  - {text: ReCon's weights help, better: {pretraining: ReCon}, than: *none, where: *prompt}
  - text: Point-BERT's weights are best
    better: {pretraining: Point-BERT}
    than: [{pretraining: ACT}, {pretraining: Point-MAE}, {pretraining: MaskPoint}, {pretraining: ReCon}]
    where: *prompt
  - {text: Our diffusion pre-training helps (not a claim of the paper), better: {pretraining: ours}, than: *none, where: *prompt}
notes:
  - A family's rows run only if you give its file, as in -p point_bert FILE. The paper has neither our pre-training nor PointDif's.
