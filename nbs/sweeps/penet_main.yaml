format: 1
title: PENet's main table
experiment: few_shot
axes:
  protocol: [clean, legacy]
  n_way: [2, 3]
  k_shot: [1, 5]
  method: [protonet, protonet_finetuned, attmpti, qgpa, seg_nn, penet]
  fold: [S0, S1]
published_as: legacy
published:
  S3DIS:
    - {protocol: legacy, n_way: 2, k_shot: 1, method: protonet_finetuned, miou: "49.19†"}
    - {protocol: legacy, n_way: 2, k_shot: 1, method: attmpti, miou: "54.86†"}
    - {protocol: legacy, n_way: 2, k_shot: 1, method: qgpa, miou: "62.76†"}
    - {protocol: legacy, n_way: 2, k_shot: 1, method: penet, miou: "70.04"}
    - {protocol: legacy, n_way: 2, k_shot: 5, method: penet, miou: "75.85"}
    - {protocol: legacy, n_way: 3, k_shot: 1, method: penet, miou: "63.07"}
    - {protocol: legacy, n_way: 3, k_shot: 5, method: penet, miou: "68.67"}
  ScanNet:
    - {protocol: legacy, n_way: 2, k_shot: 1, method: penet, miou: "68.86"}
  SemanticPOSS:
    - {protocol: legacy, n_way: 2, k_shot: 5, method: penet, miou: "53.90"}
claims:
  - {text: PENet beats plain prototypes, better: {method: penet}, than: [{method: protonet}], where: {preset: paper}}
notes:
  - >-
    Other figures on S3DIS, 2-way 1-shot, are
    attMPTI 30.36†, QGPA 25.89†, COSeg 36.95† and MM-FSS 44.30† under COSeg's, which closes the density leak.
