# MATANet's ROI-only baseline, with the paper's FathomNet recipe (the defaults of every other setting).
architecture: matanet
backbone: vit_base_patch14_dinov2.lvd142m
views: {size: 256}
optimizer: {kind: adamw, epochs: 25, batch: 16, rate: 1.0e-5, backbone_rate: 1.0e-6, weight_decay: 0.001}
