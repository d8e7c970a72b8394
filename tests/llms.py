"""Tiny random language models, of any family."""

import json
from pathlib import Path

import torch
import transformers

from tests import tiny

CHAT = (
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)
_SMALL = {
    **dict.fromkeys(("hidden_size", "n_embd", "word_embed_proj_dim", "moe_intermediate_size"), 32),
    **dict.fromkeys(("intermediate_size", "ffn_dim"), 48),
    **dict.fromkeys(("num_hidden_layers", "n_layer", "num_attention_heads", "n_head"), 2),
    **dict.fromkeys(("num_experts", "num_local_experts"), 4),
    "num_key_value_heads": 1,
    "num_experts_per_tok": 2,
    "head_dim": 16,
    "query_pre_attn_scalar": 16,
    "bos_token_id": 0,
    "pad_token_id": 1,
    "eos_token_id": 2,
}
_LENGTHS = ("max_position_embeddings", "n_positions", "original_max_position_embeddings")


def build_llm(folder, family="llama", *, chat=CHAT, context=1024, seed=0, **settings):
    """Saves it with a tokenizer of bytes and toy words, and gives the folder."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer, _ = tiny.save_tokenizer(folder, "llama")
    declared = json.loads((folder / "tokenizer_config.json").read_text()) | {"eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(declared))
    if chat:
        (folder / "chat_template.jinja").write_text(chat)
    usual = transformers.AutoConfig.for_model(family).to_dict()
    small = _SMALL | dict.fromkeys(_LENGTHS, context) | {"vocab_size": tokenizer.get_vocab_size()}
    shape = {name: size for name, size in small.items() if name in usual}
    transformers.utils.logging.disable_progress_bar()
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        config = transformers.AutoConfig.for_model(family, **shape | settings)
        model = transformers.AutoModelForCausalLM.from_config(config)
        # The library's own start would leave a token nearly blind to the others.
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * (0.05 if parameter.ndim == 1 else 0.15))
    model.save_pretrained(folder)
    return str(folder)
