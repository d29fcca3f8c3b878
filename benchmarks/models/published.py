"""The shapes of published models, as mlx-lm's configurations, and what their weights amount to."""

from typing import Any, NamedTuple

Settings = dict[str, Any]


class Published(NamedTuple):
    config: Settings
    # The arguments of nn.quantize.
    quantization: Settings | None = None

    def chosen_share(self) -> float:
        """The share of the experts that a token uses."""
        experts = self.config.get("num_experts") or self.config.get("num_local_experts")
        return float(self.config["num_experts_per_tok"] / experts) if experts else 1


class Weights(NamedTuple):
    """A size of a model's weights, in bytes or elements."""

    shared: float
    of_experts: float
    chosen_share: float

    def read_by(self, tokens: int) -> float:
        """If each token chooses its experts at random."""
        return self.shared + self.of_experts * (1 - (1 - self.chosen_share) ** tokens)


class Adapters(NamedTuple):
    """A step of LoRA, with mlx-lm's defaults but for the length."""

    sequences: int = 4
    length: int = 512
    rank: int = 8
    scale: float = 20.0
    rate: float = 1e-5


def decoder(
    kind: str, layers: int, width: int, heads: tuple[int, int], vocabulary: int, **others: Any
) -> Settings:
    return {
        "model_type": kind,
        "num_hidden_layers": layers,
        "hidden_size": width,
        "num_attention_heads": heads[0],
        "num_key_value_heads": heads[1],
        "vocab_size": vocabulary,
        "max_position_embeddings": 40960,
        "rms_norm_eps": 1e-6,
        "rope_theta": 1e6,
        **others,
    }


LORA = Adapters()
AFFINE = {"group_size": 64, "bits": 4}
MXFP4 = {"group_size": 32, "bits": 4, "mode": "mxfp4"}
QWEN3 = {"head_dim": 128, "tie_word_embeddings": False}

LLAMA = decoder(
    "llama", 16, 2048, (32, 8), 128256, intermediate_size=8192, tie_word_embeddings=True
)
QWEN3_DENSE = decoder("qwen3", 36, 4096, (32, 8), 151936, intermediate_size=12288, **QWEN3)
QWEN3_SPARSE = decoder("qwen3_moe", 48, 2048, (32, 4), 151936, intermediate_size=6144, **QWEN3) | {
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
    "decoder_sparse_step": 1,
    "mlp_only_layers": [],
    "norm_topk_prob": True,
}
GPT_OSS = decoder("gpt_oss", 24, 2880, (64, 8), 201088, num_local_experts=32, num_experts_per_tok=4)
GEMMA3 = decoder("gemma3_text", 34, 2560, (8, 4), 262208, intermediate_size=10240) | {
    "head_dim": 256,
    "sliding_window": 1024,
}
QWEN3_5 = decoder("qwen3_5", 32, 4096, (16, 4), 248320, intermediate_size=12288) | {
    "head_dim": 256,
    "linear_num_value_heads": 32,
    "linear_num_key_heads": 16,
    "linear_key_head_dim": 128,
}
MAMBA2 = decoder("mamba2", 48, 2048, (0, 0), 50288, intermediate_size=4096) | {
    "num_heads": 64,
    "head_dim": 64,
    "state_size": 128,
    "n_groups": 1,
    "conv_kernel": 4,
    "time_step_rank": 128,
    "time_step_limit": (0.0, 100.0),
    "layer_norm_epsilon": 1e-5,
    "use_bias": False,
    "use_conv_bias": True,
    "tie_word_embeddings": True,
}

MODELS = {
    "llama-1b": Published(LLAMA),
    "llama-1b-q4": Published(LLAMA, AFFINE),
    "qwen3-8b": Published(QWEN3_DENSE),
    "qwen3-8b-q4": Published(QWEN3_DENSE, AFFINE),
    "qwen3-30b-a3b-q4": Published(QWEN3_SPARSE, AFFINE),
    "gpt-oss-20b-mxfp4": Published(GPT_OSS, MXFP4),
    "gemma3-4b": Published(GEMMA3),
    "qwen3.5-9b-q4": Published(QWEN3_5, AFFINE),
    "mamba2-1.3b": Published(MAMBA2),
}
