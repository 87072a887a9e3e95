"""PRNet and the ablation variants of its paper."""
