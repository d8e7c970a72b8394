"""Where each family of encoders keeps its parts, by tensor name. Imports without torch."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from typing import Any

JOINT = ("query", "key", "value")
"""The packed pass has these three layers as one, `joint`."""
POSITIONS, SEGMENTS = "embeddings.position_embeddings.weight", "embeddings.token_type_embeddings.weight"


@dataclass(frozen=True)
class Layout:
    """The tensor names of an encoder that the packed forward pass can run."""

    layer: str
    """The prefix of layer `{}`."""
    query: str
    key: str
    value: str
    mix: str
    mix_norm: str
    expand: str
    shrink: str
    shrink_norm: str
    projection: str | None = None
    """From the embeddings' size to the layers', where the two differ."""
    relative_bias: str | None = None
    """The table of attention biases by distance."""
    shared: bool = False
    """Every layer has the same weights."""
    drops_after_attention: bool = True
    drops_after_feed_forward: bool = True

    def modules(self, layers: int) -> dict[str, str]:
        """For each linear layer and norm of the packed pass, its name in the encoder's files."""
        names = {"network.norm": "embeddings.LayerNorm"}
        if self.projection:
            names["network.projection"] = self.projection
        for number in range(1 if self.shared else layers):
            for part in (*JOINT, "mix", "mix_norm", "expand", "shrink", "shrink_norm"):
                names[f"network.layers.{number}.{part}"] = self.layer.format(number) + getattr(self, part)
        return names


_BERT = Layout(
    layer="encoder.layer.{}.",
    query="attention.self.query",
    key="attention.self.key",
    value="attention.self.value",
    mix="attention.output.dense",
    mix_norm="attention.output.LayerNorm",
    expand="intermediate.dense",
    shrink="output.dense",
    shrink_norm="output.LayerNorm",
)

LAYOUTS: Mapping[str, Layout] = {
    "bert": _BERT,
    "roberta": _BERT,
    "xlm-roberta": _BERT,
    "camembert": _BERT,
    "mpnet": replace(
        _BERT,
        query="attention.attn.q",
        key="attention.attn.k",
        value="attention.attn.v",
        mix="attention.attn.o",
        mix_norm="attention.LayerNorm",
        relative_bias="encoder.relative_attention_bias.weight",
    ),
    "distilbert": Layout(
        layer="transformer.layer.{}.",
        query="attention.q_lin",
        key="attention.k_lin",
        value="attention.v_lin",
        mix="attention.out_lin",
        mix_norm="sa_layer_norm",
        expand="ffn.lin1",
        shrink="ffn.lin2",
        shrink_norm="output_layer_norm",
        drops_after_attention=False,
    ),
    "albert": Layout(
        layer="encoder.albert_layer_groups.0.albert_layers.0.",
        query="attention.query",
        key="attention.key",
        value="attention.value",
        mix="attention.dense",
        mix_norm="attention.LayerNorm",
        expand="ffn",
        shrink="ffn_output",
        shrink_norm="full_layer_layer_norm",
        projection="encoder.embedding_hidden_mapping_in",
        shared=True,
        drops_after_feed_forward=False,
    ),
}

ACTIVATIONS = ("gelu", "gelu_new", "gelu_pytorch_tanh", "relu")


@dataclass(frozen=True)
class LanguageHeadLayout:
    """The tensor names of a masked-language head: dense, activation, norm, decoder."""

    dense: str
    norm: str
    decoder: str
    """Its weight is absent from the file when it is tied to the word embeddings."""
    bias: str
    always_gelu: bool = False


_LANGUAGE_HEADS = (
    LanguageHeadLayout("lm_head.dense", "lm_head.layer_norm", "lm_head.decoder", "lm_head.bias", True),
    LanguageHeadLayout(
        "cls.predictions.transform.dense",
        "cls.predictions.transform.LayerNorm",
        "cls.predictions.decoder",
        "cls.predictions.bias",
    ),
    LanguageHeadLayout("vocab_transform", "vocab_layer_norm", "vocab_projector", "vocab_projector.bias"),
    LanguageHeadLayout(
        "predictions.dense", "predictions.LayerNorm", "predictions.decoder", "predictions.bias"
    ),
    LanguageHeadLayout("head.dense", "head.norm", "decoder", "decoder.bias"),
)


def language_head(tensors: Container[str]) -> LanguageHeadLayout | None:
    for layout in _LANGUAGE_HEADS:
        if f"{layout.dense}.weight" in tensors:
            # Two names for one tensor: a file keeps either or both.
            return layout if layout.bias in tensors else replace(layout, bias=f"{layout.decoder}.bias")
    return None


@dataclass(frozen=True)
class Architecture:
    """An encoder's configuration, under one set of names."""

    family: str
    hidden_size: int
    inner_size: int
    layers: int
    heads: int
    first_position: int
    max_length: int
    activation: str
    norm_epsilon: float
    dropout: float
    attention_dropout: float
    packed: bool
    """The packed forward pass computes this encoder; otherwise the transformers library runs it."""
    causal: bool
    """A token sees only those before it, as in a decoder."""
    context: int
    """The longest input at which a token's position means what it does in a shorter one."""
    vocabulary: int
    experts_size: int
    """The inner size of all a layer's experts together. 0 if it has none."""

    @property
    def takes_trees(self) -> bool:
        """A decoder that heeds any mask and positions that it is given."""
        return self.family in TREE_DECODERS

    @property
    def scales_words(self) -> bool:
        """Its table of word vectors multiplies what it looks up."""
        return "gemma" in self.family or self.family in ("biogpt", "xglm", "minicpm3")

    @property
    def reads_padding(self) -> bool:
        """Its attention mask does not keep padding out of a text's states."""
        return self.family in ("convbert", "nystromformer", "yoso")


_DECODERS = (
    *("openai-gpt", "gpt2", "gpt_neo", "gpt_neox", "gptj", "opt", "bloom", "falcon", "mpt", "biogpt"),
    *("xglm", "codegen", "ctrl", "persimmon", "modernbert-decoder"),
)
"""Those that a configuration gives away only by their family, once they are saved without their head."""
TREE_DECODERS = (
    *("llama", "mistral", "ministral", "mixtral", "qwen2", "qwen3", "qwen3_moe", "gemma", "gemma2"),
    *("gemma3_text", "phi", "phi3", "olmo", "olmo2", "olmo3", "smollm3", "granite", "cohere", "cohere2"),
    *("glm4", "stablelm", "starcoder2", "gpt2", "gpt_neox", "opt"),
)
"""A test holds each of them to one pass for each answer."""
_COUNTING_FROM_PADDING = (
    *("roberta", "roberta-prelayernorm", "xlm-roberta", "xlm-roberta-xl", "camembert", "mpnet"),
    *("longformer", "data2vec-text", "ibert", "lilt", "luke", "markuplm", "xmod"),
)
"""Their first position is the one after the padding token's id."""
UNSUPPORTED: Mapping[str, str] = {
    **dict.fromkeys(("canine", "esmc"), "it reads token ids in a way of its own"),
    **dict.fromkeys(("layoutlmv2", "layoutlmv3"), "it needs the layout of a page beside its text"),
    "mra": "its attention gives zeros without a kernel from the hub",
    "reformer": "it trains only on texts of one length",
}


def has_library_class(config: Mapping[str, Any]) -> bool:
    """For an encoder that brings code: whether transformers has since taken in the same model."""
    # Unlike the public name, this one imports without torch.
    from transformers.models.auto.auto_mappings import CONFIG_MAPPING_NAMES

    family, plain = config["model_type"], {key: own for key, own in config.items() if key != "auto_map"}
    # Code in place of BERT or a decoder is there to change it, as when it makes a decoder see both ways.
    changes_it = "AutoModel" in config["auto_map"] and (family in LAYOUTS or _is_decoder(plain))
    return family in CONFIG_MAPPING_NAMES and not changes_it


def _is_causal(config: Mapping[str, Any]) -> bool:
    if config.get("use_bidirectional_attention") is True or config.get("is_causal") is False:
        return False
    return _is_decoder(config)


def _is_decoder(config: Mapping[str, Any]) -> bool:
    if config["model_type"] in LAYOUTS:
        return bool(config.get("is_decoder"))
    classes = " ".join(config.get("architectures") or ())
    # Only decoders share keys and values between heads, unless their own code has made encoders of them.
    shares_heads = "num_key_value_heads" in config and "AutoModel" not in (config.get("auto_map") or ())
    is_hinted = shares_heads and "MaskedLM" not in classes and "bert" not in config["model_type"]
    return (
        bool(config.get("is_decoder"))
        or config["model_type"] in _DECODERS
        or "CausalLM" in classes
        or is_hinted
    )


def read_architecture(config: Mapping[str, Any]) -> Architecture:
    """Raises KeyError, with the key, for a configuration that is not an encoder's."""

    def first(*keys: str, default: Any = None) -> Any:
        found = next((config[key] for key in keys if config.get(key) is not None), default)
        if found is None:
            raise KeyError(keys[0])
        return found

    family = first("model_type")
    hidden_size = first("hidden_size", "dim", "n_embd")
    first_position = first("pad_token_id", default=1) + 1 if family in _COUNTING_FROM_PADDING else 0
    activation = first("hidden_act", "activation", "classifier_activation", default="gelu")
    inner_size = first("intermediate_size", "hidden_dim", default=4 * hidden_size)
    max_length = first("max_position_embeddings", "n_positions", default=512) - first_position
    experts = first("num_local_experts", "num_experts", "n_routed_experts", default=0)
    return Architecture(
        family=family,
        hidden_size=hidden_size,
        inner_size=inner_size,
        layers=first("num_hidden_layers", "n_layers", "n_layer", "num_layers"),
        heads=first("num_attention_heads", "n_heads", "n_head", "num_heads"),
        first_position=first_position,
        max_length=max_length,
        activation=activation,
        norm_epsilon=first("layer_norm_eps", "norm_eps", default=1e-12),
        dropout=first("hidden_dropout_prob", "dropout", default=0.1),
        attention_dropout=first("attention_probs_dropout_prob", "attention_dropout", default=0.1),
        packed=family in LAYOUTS
        and activation in ACTIVATIONS
        and first("position_embedding_type", default="absolute") == "absolute"
        and first("num_hidden_groups", default=1) == first("inner_group_num", default=1) == 1
        and not config.get("is_decoder")
        and "auto_map" not in config,
        causal=_is_causal(config),
        context=first("original_max_position_embeddings", default=max_length),
        vocabulary=first("vocab_size", default=0),
        experts_size=experts * first("moe_intermediate_size", default=inner_size),
    )
