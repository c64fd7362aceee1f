extends: m4
backbone: vit_small_patch14_dinov2.lvd142m
