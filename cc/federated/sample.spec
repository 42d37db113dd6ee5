# A part of a transformer.
group V 1000 labels
group D 128 scaled multiple 8
group H 8 fixed
group qk 16 scaled
parameter token.weight [V, D]
parameter "fused q, k" [H*qk + H*qk, D]
statistic norm.mean [D]
counter norm.batches []
frozen position [64, D]
local cache [D*49]
alias decoder.weight token.weight
full_width_calls 0 2
