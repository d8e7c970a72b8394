"""A tiny random classifier of any architecture that transformers offers."""

import shutil

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES

OFFERED = list(MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES)
POSITIONS = 64

_SIZES = {
    0: "bos_token_id cls_token_id bos_index",
    1: "pad_token_id pad_index n_group topk_group n_shared_experts first_k_dense_replace",
    2: "eos_token_id sep_token_id eos_index num_hidden_layers n_layer n_layers num_layers encoder_layers "
    "decoder_layers num_decoder_layers num_attention_heads n_head n_heads num_heads num_key_value_heads "
    "encoder_attention_heads decoder_attention_heads num_experts_per_tok linear_num_key_heads "
    "linear_num_value_heads num_random_blocks",
    4: "num_experts num_local_experts n_routed_experts block_size",
    8: "sliding_window attention_window local_attention window_size qk_rope_head_dim qk_nope_head_dim "
    "rotary_dim",
    16: "head_dim d_head d_kv kv_channels v_head_dim kv_lora_rank q_lora_rank linear_key_head_dim "
    "linear_value_head_dim intra_bottleneck_size true_hidden_size",
    32: "hidden_size dim n_embd d_model emb_dim embedding_size input_embedding_size output_embedding_size "
    "pooler_hidden_size word_embed_proj_dim entity_emb_size moe_intermediate_size "
    "shared_expert_intermediate_size entity_vocab_size",
    48: "intermediate_size hidden_dim d_ff dff d_inner ffn_dim encoder_ffn_dim decoder_ffn_dim "
    "feed_forward_size ffn_hidden_size",
    POSITIONS: "max_position_embeddings n_positions max_seq_len",
    512: "vocab_size",
}
_SMALL = {name: size for size, names in _SIZES.items() for name in names.split()}
_HYBRID = {"layer_types": ["linear_attention", "full_attention"]}
_LATENT = {"head_dim": 8}
_ROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [3, 3, 2]}
_MAMBA = {"use_mamba_kernels": False, "mamba_d_state": 4, "attention_head_dim": 32}
_OWN = {
    **dict.fromkeys(("axk1", "deepseek_v3"), _LATENT),
    **dict.fromkeys(("qwen3_5_text", "qwen3_next", "qwen4_text"), _HYBRID),
    "big_bird": {"attention_type": "original_full"},
    "cohere_compass_text": {"rope_parameters": {"full_attention": _ROPE}},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "jamba": _MAMBA | {"attn_layer_period": 2, "attn_layer_offset": 1},
    "lilt": {"hidden_size": 48},
    "xmod": {"default_language": "en_XX"},
    "zamba": _MAMBA | {"num_hidden_layers": 3, "layers_block_type": ["mamba", "hybrid", "hybrid"]},
    "zamba2": _MAMBA | {"layers_block_type": ["mamba", "hybrid"]},
}


def build(folder, family, tokenizer, **settings):
    """Saves the model with the tokenizer of the folder `tokenizer`."""
    shutil.copytree(tokenizer, folder, ignore=shutil.ignore_patterns("config.json", "*.safetensors"))
    usual = transformers.AutoConfig.for_model(family).to_dict()
    small = {name: size for name, size in _SMALL.items() if name in usual}
    config = transformers.AutoConfig.for_model(family, **small | _OWN.get(family, {}) | settings)
    with torch.device("meta"):
        assert transformers.AutoModelForSequenceClassification.from_config(config).num_parameters() < 2e7
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        model = transformers.AutoModelForSequenceClassification.from_config(config)
        # The library's own start would leave a token nearly blind to the others.
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * (0.05 if parameter.ndim == 1 else 0.1))
    model.save_pretrained(folder)
    return folder
