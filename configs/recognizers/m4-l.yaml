extends: m4
backbone: vit_large_patch14_dinov2.lvd142m
