# The starter's recipe on ViT-L, with the mirror image scored too. It needs a GPU.
extends: starter
backbone: vit_large_patch14_dinov2.lvd142m
views: {size: 126}
mirror: true
optimizer: {epochs: 8, backbone_rate: 1.5e-4}
