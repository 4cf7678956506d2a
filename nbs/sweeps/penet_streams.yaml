format: 1
title: What the diffusion stream knows
experiment: few_shot
parameters: {method: penet, pam: false, meta_steps: 0}
axes:
  encoder:
    untrained: {diffusion_weights: untrained}
    pre-trained: {diffusion_weights: ""}
  head.intrinsic_weight: [0, 1]
  fold: [S0, S1]
claims:
  - text: Pre-training improves the diffusion stream alone (our claim)
    better: {encoder: pre-trained}
    than: [{encoder: untrained}]
    where: {head.intrinsic_weight: 0}
  - text: Pre-training improves the fused streams (our claim)
    better: {encoder: pre-trained}
    than: [{encoder: untrained}]
    where: {head.intrinsic_weight: 1}
notes:
  - An intrinsic weight of 0 leaves the diffusion stream alone. Nothing is meta-trained, so seeds differ only in their episodes.
seeded: [episode_seed]
