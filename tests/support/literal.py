"""The papers' equations with no shortcut: the reference for tests and the benchmarks' baseline."""

import torch


def split_heads(x, heads):
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


def compute_refinement_block(block, g, patches):
    """MATANet's equations 6 to 10."""
    q = split_heads(block.query(g)[:, None], block.heads)
    k, v = split_heads(block.key(patches), block.heads), split_heads(block.value(patches), block.heads)
    attention = torch.softmax(q @ k.transpose(2, 3) / q.shape[-1] ** 0.5, dim=-1)
    g = block.norm1(g + block.out((attention @ v).flatten(1)))
    return block.norm2(g + block.feed_forward(g))


def compute_matanet(network, views):
    """Logits from boxes x views x height x width x RGB, with every view encoded whole for every box."""
    tokens = network.backbone.forward_features(network.normalise(views.flatten(0, 1))).unflatten(
        0, views.shape[:2]
    )
    summaries = [tokens[:, 0, 0]]
    for view in range(1, views.shape[1]):
        g = summaries[0]
        for block in network.stacks[(view - 1) % len(network.stacks)]:
            g = compute_refinement_block(block, g, tokens[:, view, 1:])
        summaries.append(g)
    return network.classifier(network.projection(torch.cat(summaries, dim=1)))


def compute_selective_attention(layer, x, m):
    """TSVT's equations 4 and 7 to 10."""
    q, k, v = (split_heads(part, layer.num_heads) for part in layer.qkv(x).chunk(3, dim=-1))
    a = torch.softmax(q @ k.transpose(2, 3) / q.shape[-1] ** 0.5, dim=-1)
    alpha = a.topk(m, dim=-1).values[..., -1:]
    selected = a * (a >= alpha)
    return layer.proj((selected / selected.sum(dim=-1, keepdim=True) @ v).transpose(1, 2).flatten(2))


def compute_tsvt(network, views, kept_by_layer):
    vit = network.backbone
    patches = vit.patch_embed(network.normalise(views[:, 0])).flatten(1, -2)
    x = torch.cat([vit.cls_token.expand(len(patches), -1, -1), patches], dim=1) + vit.pos_embed
    for number, block in enumerate(vit.blocks, start=1):
        if number in kept_by_layer:
            attended = compute_selective_attention(block.attn, block.norm1(x), kept_by_layer[number])
        else:  # timm's own code, which Tsvt replaces on each layer
            attended = type(block.attn).forward(block.attn, block.norm1(x))
        x = x + block.ls1(attended)
        x = x + block.ls2(block.mlp(block.norm2(x)))
    return network.classifier(vit.norm(x)[:, 0])
