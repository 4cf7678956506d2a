format: 1
title: PAM's push and pull blocks
experiment: few_shot
parameters: {method: penet}
axes:
  blocks:
    push only: {push: true, pull: false}
    pull only: {push: false, pull: true}
    both: {push: true, pull: true}
  fold: [S0, S1]
published_as: legacy, 2-way 1-shot
published:
  S3DIS:
    - {blocks: both, miou: "70.04"}
claims:
  - {text: Both blocks are needed, better: {blocks: both}, than: [{blocks: push only}, {blocks: pull only}], where: {preset: paper}}
  - text: On fold S0 of S3DIS, pull matters more
    better: {blocks: pull only}
    than: [{blocks: push only}]
    where: {preset: paper, dataset: [s3dis, s3dis_blocks], fold: S0}
  - text: On fold S1 of S3DIS, push matters more
    better: {blocks: push only}
    than: [{blocks: pull only}]
    where: {preset: paper, dataset: [s3dis, s3dis_blocks], fold: S1}
