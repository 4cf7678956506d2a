format: 1
title: PENet's main table
experiment: few_shot
axes:
  protocol: [clean, legacy]
  n_way: [2, 3]
  k_shot: [1, 5]
  method: [protonet, penet]
  fold: [S0, S1]
published_as: legacy
published:
  S3DIS:
    - {protocol: legacy, n_way: 2, k_shot: 1, method: protonet, miou: "49.19†"}
    - {protocol: legacy, n_way: 2, k_shot: 1, method: penet, miou: "70.04"}
    - {protocol: legacy, n_way: 2, k_shot: 5, method: penet, miou: "75.85"}
    - {protocol: legacy, n_way: 3, k_shot: 1, method: penet, miou: "63.07"}
    - {protocol: legacy, n_way: 3, k_shot: 5, method: penet, miou: "68.67"}
  ScanNet:
    - {protocol: legacy, n_way: 2, k_shot: 1, method: penet, miou: "68.86"}
  SemanticPOSS:
    - {protocol: legacy, n_way: 2, k_shot: 5, method: penet, miou: "53.90"}
claims:
  - {text: PENet beats plain prototypes, better: {method: penet}, than: [{method: protonet}]}
notes:
  - >-
    Other methods on S3DIS, 2-way 1-shot: attMPTI 54.86† and QGPA 62.76† under the legacy protocol;
    attMPTI 30.36†, QGPA 25.89†, COSeg 36.95† and MM-FSS 44.30† under COSeg's, which closes the density leak.
