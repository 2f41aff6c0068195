# The demo's two models on 60 generated shapes without a planted flaw: frozen, then fine-tuned. Cost: half a minute.
# Expected after pretraining on the generated world: the ForAug model is ahead.
data: synthetic-fair
output_dir: outputs/demo
steps: 24
evaluate_every: 6
