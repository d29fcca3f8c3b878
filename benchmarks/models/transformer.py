"""GPT-2, by default 124M, and ViT-B/16: float32 weights and residuals, and products in bfloat16."""

import mlx_like.core as mx

from mlx_like import nn

WIDTH, LAYERS, HEAD_WIDTH = 768, 12, 64
VOCABULARY, CONTEXT = 50304, 1024
PATCH, PATCHES, CLASSES = 16, 196, 1000
HALF = mx.bfloat16


class Linear(nn.Linear):
    def __call__(self, x: mx.array) -> mx.array:
        return x.astype(HALF) @ self.weight.astype(HALF).T + self.bias.astype(HALF)


class Block(nn.Module):
    def __init__(self, mask: str | None, width: int = WIDTH) -> None:
        super().__init__()
        self.mask = mask
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.mix = Linear(width, 3 * width), Linear(width, width)
        self.up, self.down = Linear(width, 4 * width), Linear(4 * width, width)

    def __call__(self, x: mx.array) -> mx.array:
        batch, length, _ = x.shape
        queries, keys, values = (
            part.reshape(batch, length, -1, HEAD_WIDTH).transpose(0, 2, 1, 3)
            for part in mx.split(self.qkv(self.attention_norm(x)), 3, axis=-1)
        )
        seen = mx.fast.scaled_dot_product_attention(
            queries, keys, values, scale=HEAD_WIDTH**-0.5, mask=self.mask
        )
        x = x + self.mix(seen.transpose(0, 2, 1, 3).reshape(x.shape))
        return x + self.down(nn.gelu_approx(self.up(self.mlp_norm(x))))


class GPT(nn.Module):
    def __init__(self, width: int = WIDTH, layers: int = LAYERS) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, width)
        self.positions = nn.Embedding(CONTEXT, width)
        self.blocks = [Block("causal", width) for _ in range(layers)]
        self.norm = nn.LayerNorm(width)

    def __call__(self, tokens: mx.array) -> mx.array:
        x = self.tokens(tokens) + self.positions.weight[: tokens.shape[1]]
        for block in self.blocks:
            x = block(x)
        return self.norm(x).astype(HALF) @ self.tokens.weight.astype(HALF).T


class ViT(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, WIDTH, PATCH, stride=PATCH)
        self.summary = mx.zeros((1, 1, WIDTH))
        self.positions = 0.02 * mx.random.normal((1 + PATCHES, WIDTH))
        self.blocks = [Block(None) for _ in range(LAYERS)]
        self.norm, self.head = nn.LayerNorm(WIDTH), Linear(WIDTH, CLASSES)

    def __call__(self, images: mx.array) -> mx.array:
        kernel = self.patches.weight.astype(HALF)
        x = mx.conv2d(images.astype(HALF), kernel, stride=PATCH) + self.patches.bias
        summary = mx.broadcast_to(self.summary, (len(images), 1, WIDTH))
        x = mx.concatenate([summary, x.flatten(1, 2)], axis=1) + self.positions
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x[:, 0]))
