"""A tiny configuration for each architecture of mlx-lm, derived from its `ModelArgs`."""

import dataclasses
import importlib
from types import ModuleType
from typing import Any

Config = dict[str, Any]

VOCABULARY = 128
LAYERS = 4
ATTENTION = ["sliding_attention", "full_attention"] * 2
ROPE = {"rope_type": "default", "rope_theta": 10000.0}
YARN = {"factor": 4.0, "original_max_position_embeddings": 8, "mscale_all_dim": 1.0}

# Each value, after the names that architectures give to it. These replace the defaults.
_SIZES: dict[str, Any] = {
    "vocab_size num_vocab vocab_size_per_layer_input": VOCABULARY,
    "num_hidden_layers n_layer n_layers num_layers num_transformer_layers": LAYERS,
    "hidden_size d_model n_embd model_dim hidden_dim block_dim": 128,
    "num_attention_heads n_head n_heads num_heads swa_num_attention_heads": 4,
    "num_key_value_heads n_kv_heads num_kv_heads swa_num_key_value_heads num_attention_groups": 2,
    "head_dim v_head_dim swa_head_dim swa_v_head_dim global_head_dim kv_channels": 32,
    "hidden_size_per_head qk_nope_head_dim index_head_dim hidden_size_per_layer_input": 32,
    "qk_rope_head_dim rotary_dim": 16,
    "kv_lora_rank q_lora_rank o_lora_rank laurel_rank time_step_rank": 32,
    "a_low_rank_dim decay_low_rank_dim gate_low_rank_dim v_low_rank_dim": 64,
    "intermediate_size n_inner ffn_hidden_size ff_intermediate_size intermediate_size_mlp": 128,
    "dense_intermediate_size block_ff_dim": 128,
    "moe_intermediate_size moe_hidden_size expert_ffn_hidden_size share_expert_dim": 64,
    "shared_expert_intermediate_size shared_intermediate_size": 64,
    "moe_shared_expert_intermediate_size": 64,
    "num_experts num_local_experts n_routed_experts moe_num_experts": 4,
    "num_experts_per_tok num_experts_per_token moe_topk moe_top_k top_k_experts moe_k": 2,
    "n_group topk_group n_groups first_k_dense_replace num_dense_layers": 1,
    "n_shared_experts num_shared_experts num_shared_expert": 1,
    "sliding_window sliding_window_size window_size attention_window_size loop_window_size": 8,
    "attention_chunk_size index_topk": 8,
    "sliding_window_pattern full_attention_interval layer_group_size": 2,
    "index_n_heads o_groups linear_num_key_heads": 2,
    "linear_num_value_heads mamba_num_heads mamba_n_heads": 4,
    "linear_key_head_dim linear_value_head_dim mamba_head_dim mamba_d_head": 32,
    "mamba_d_state ssm_state_size state_size": 16,
    "mamba_d_ssm": 128,
    "decoder_sparse_step": 1,
    "rope_theta": 10000.0,
    "num_kv_shared_layers": 2,
}
# These are used only where there is no default.
_REQUIRED: dict[str, Any] = {
    "max_position_embeddings n_positions n_ctx model_max_length block_size": 256,
    "swa_rope_theta rope_local_base_freq rotary_emb_base": 10000.0,
    "rope_parameters": ROPE,
    "rope_scaling": None,
    "layer_types": ATTENTION,
    "mlp_only_layers": [],
    "hidden_act": "silu",
    "scoring_func": "sigmoid",
    "topk_method": "noaux_tc",
    "conv_kernel conv1d_width conv_L_cache mamba_d_conv linear_conv_kernel_dim": 4,
    "partial_rotary_factor rotary_pct": 0.5,
    "time_step_limit": (0.0, 100.0),
}
# What some architectures need besides, in their text model.
_OVERRIDES: dict[str, Config] = {
    "baichuan_m1": {"sliding_window_layers": [0, 2], "conv_window": 2},
    "dbrx": {
        "attn_config": {"kv_n_heads": 2, "clip_qkv": 8, "rope_theta": 10000.0},
        "ffn_config": {"ffn_hidden_size": 64, "moe_num_experts": 4, "moe_top_k": 2},
    },
    "deepseek_v2 deepseek_v3": {"rope_scaling": {"type": "yarn", **YARN}},
    "deepseek_v41": {
        "compress_ratios": (0, 2, 2, 1),
        "kv_source_layer_ids index_source_layer_ids": (1, 3),
        "qk_rope_head_dim": 32,
        "head_dim index_head_dim": 64,
    },
    "exaone4": {"sliding_window_pattern": "LG"},
    "exaone_moe": {"is_moe_layer": [False, True, True, True]},
    "gemma3n": {"activation_sparsity_pattern": [0.95, 0.0] * 2, "altup_num_inputs": 2},
    "gemma4_text": {"enable_moe_block": True},
    "granitemoehybrid": {
        "layer_types": ["mamba", "attention"] * 2,
        "mamba_n_groups": 1,
        "mamba_d_conv": 4,
    },
    "hunyuan": {
        "cla_share_factor": 2,
        "rope_scaling": {"type": "dynamic", "alpha": 1e3, "factor": 1.0},
    },
    "jamba": {"attn_layer_period expert_layer_period": 2},
    "kimi_k3 kimi_linear": {
        "linear_attn_config": {
            "kda_layers": [1, 3],
            "num_heads": 4,
            "head_dim": 32,
            "short_conv_kernel_size": 4,
        }
    },
    "lfm2 lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "llama4": {"num_experts_per_tok": 1},
    "llama4_text": {"no_rope_layers": [1, 0] * 2, "tie_word_embeddings": False},
    "longcat_flash": {"zero_expert_type": "identity"},
    "mellum spark2_5": {"rope_parameters": dict.fromkeys(ATTENTION, ROPE)},
    "mimo_v2_flash": {"moe_layer_freq hybrid_layer_pattern": [0, 1] * 2},
    "minicpm3": {"rope_scaling": {"original_max_position_embeddings": 128}},
    "ministral3 mistral4": {
        "rope_parameters": ROPE | YARN | {"rope_type": "yarn", "llama_4_scaling_beta": 0.1}
    },
    "muse_spark": {"num_shared_experts": 0, "layer_rope_theta": [10000.0, 0.0] * 2},
    "nemotron-nas": {
        "block_configs": [{"attention": {"n_heads_in_group": 2}, "ffn": {"ffn_mult": 1.0}}] * LAYERS
    },
    "nemotron_h": {"hybrid_override_pattern": list("M*E-"), "routed_scaling_factor": 1.0},
    "olmo_hybrid": {"layer_types": ["linear_attention", "full_attention"] * 2},
    "openelm": {"num_query_heads num_kv_heads ffn_multipliers": [2] * LAYERS},
    # It masks tokens by their numbers in its real vocabulary.
    "phi3small": {"vocab_size": 100352, "hidden_size": 64},
    "plamo": {"n_shared_head": 2},
    "recurrent_gemma": {"block_types": ["recurrent", "attention"]},
    "seed_oss": {"tie_word_embeddings": False},
}
# Models whose `text_config` is that of another architecture.
_WRAPPERS = {
    "gemma3": "gemma3_text",
    "gemma4": "gemma4_text",
    "lfm2-vl": "lfm2",
    "mistral3": "ministral3",
    "pixtral": "llama",
    "qwen2_vl": "qwen2",
    "qwen3_vl": "qwen3",
    "qwen3_vl_moe": "qwen3_moe",
}
_HADAMARD_PACK = {
    "tensor_namespace": "mlx-vlm-qwen3_5",
    "quantization": {"bits": 2, "group_size": 128, "mode": "affine"},
    "modules": [
        {
            "path": "model.layers.0.mlp.down_proj",
            "embedding": False,
            "block": 512,
            "dtype": "float16",
        }
    ],
}


def _spread(table: dict[str, Any]) -> Config:
    return {name: value for names, value in table.items() for name in names.split()}


def _guess(field: dataclasses.Field[Any]) -> Any:
    by_type: dict[Any, Any] = {bool: True, int: 1, float: 1.0}
    return 1e-5 if "eps" in field.name else by_type.get(field.type)


def _derive(arguments: Any) -> Config:
    sizes, required = _spread(_SIZES), _spread(_REQUIRED)
    config = {}
    for field in dataclasses.fields(arguments):
        if field.name in sizes:
            config[field.name] = sizes[field.name]
        elif field.default is field.default_factory is dataclasses.MISSING:
            config[field.name] = required.get(field.name, _guess(field))
    return config


def architecture(name: str) -> ModuleType:
    return importlib.import_module(f"mlx_lm.models.{name}")


def _qwen3_5_text(**changes: int) -> Config:
    return _derive(architecture("qwen3_5").TextModelArgs) | changes


def tiny_config(name: str) -> Config:
    """What the architecture's config.json would hold."""
    module = architecture(name)
    config = _derive(module.ModelArgs) | {"model_type": name}
    overrides = _spread(_spread(_OVERRIDES).get(name, {}))
    if name in _WRAPPERS:
        return config | {"text_config": tiny_config(_WRAPPERS[name])}
    if name == "qwen3_5_moe":
        return config | {"text_config": _qwen3_5_text()}
    if name == "qwen3_5":
        return config | {"text_config": _qwen3_5_text(num_experts=0)}
    if name == "prism_hadamard_qwen35":
        text = _qwen3_5_text(num_experts=0, intermediate_size=512)
        return config | _HADAMARD_PACK | {"text_config": text}
    if text_arguments := getattr(module, "TextArgs", getattr(module, "TextConfig", None)):
        return config | {"text_config": _derive(text_arguments) | {"model_type": name} | overrides}
    return config | overrides
