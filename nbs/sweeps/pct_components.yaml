format: 1
title: PCT-Prompt's components
experiment: scene_segmentation
parameters: {method: pct_prompt, baseline: false}
axes:
  variant:
    Transformer only: {transformer: true, ffe: false, generator: false, refiner: false, drop: false}
    FFE only: {transformer: false, ffe: true, generator: false, refiner: false, drop: false}
    addition: {transformer: true, ffe: true, generator: false, refiner: false, drop: false}
    generator: {transformer: true, ffe: true, generator: true, refiner: false, drop: false}
    refiner: {transformer: true, ffe: true, generator: false, refiner: true, drop: false}
    generator and refiner: {transformer: true, ffe: true, generator: true, refiner: true, drop: false}
    full: {transformer: true, ffe: true, generator: true, refiner: true, drop: true}
published_as: Point-BERT weights
published:
  S3DIS:
    - {variant: Transformer only, miou: "63.5"}
    - {variant: FFE only, miou: "55.6"}
    - {variant: addition, miou: "65.5†"}
    - {variant: generator, miou: "66.7†"}
    - {variant: refiner, miou: "67.2†"}
    - {variant: generator and refiner, miou: "69.0†"}
    - {variant: full, miou: "70.9"}
claims:
  - {text: The Transformer alone beats FFE alone, better: {variant: Transformer only}, than: [{variant: FFE only}]}
  - {text: Adding FFE helps the Transformer, better: {variant: addition}, than: [{variant: Transformer only}]}
  - {text: The generator beats addition, better: {variant: generator}, than: [{variant: addition}]}
  - {text: The refiner beats addition, better: {variant: refiner}, than: [{variant: addition}]}
  - {text: The refiner beats the generator, better: {variant: refiner}, than: [{variant: generator}]}
  - text: Generator and refiner beat either alone
    better: {variant: generator and refiner}
    than: [{variant: generator}, {variant: refiner}]
  - {text: Prompt drop helps, better: {variant: full}, than: [{variant: generator and refiner}]}
  - {text: The prompt beats addition, better: {variant: full}, than: [{variant: addition}]}
notes:
  - From addition down, every row has both the Transformer and FFE. The full model adds prompt drop.
