format: 1
title: Our own few-shot method beside the paper's
experiment: few_shot
axes:
  k_shot: [1, 5]
  method: [protonet, penet, penet_plus]
  fold: [S0, S1]
claims:
  - {text: Our PENet of this size beats plain prototypes at 1 shot, better: {method: penet}, than: [{method: protonet}], where: {k_shot: 1}}
  - {text: Our PENet of this size beats plain prototypes at 5 shots, better: {method: penet}, than: [{method: protonet}], where: {k_shot: 5}}
  - {text: penet_plus beats them at 1 shot (our claim), better: {method: penet_plus}, than: [{method: protonet}], where: {k_shot: 1}}
  - {text: penet_plus beats them at 5 shots (our claim), better: {method: penet_plus}, than: [{method: protonet}], where: {k_shot: 5}}
notes:
  - penet_plus is ours, and is in neither paper. All three methods meet the same episodes.
