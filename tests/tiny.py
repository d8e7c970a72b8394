"""Tiny random encoders and a toy problem, built offline."""

import json
import string
from pathlib import Path

import numpy as np

from models.settings.methods import METHODS
from models.types import Labels, Rows, Task

HEADS = {name: method for name, method in METHODS.items() if not method.whole}
FAMILIES = ("roberta", "bert", "distilbert", "albert", "xlm-roberta", "sentence", "mpnet")
"""`sentence` is a BERT with mean pooling and no masked-language head."""
DECODERS = ("llama", "gpt2", "gemma2")
"""No token frames their texts. These and `modernbert` can be built too."""

CUES = {
    "joy": ("happy", "glad", "sunny"),
    "love": ("dear", "sweet", "heart"),
    "anger": ("mad", "rage", "furious"),
    "fear": ("scared", "panic", "dread"),
}
TREE = {"good": ("joy", "love"), "bad": ("anger", "fear")}
FILLERS = ("the", "a", "day", "was", "very", "so", "we", "feel")
LABELS = Labels(
    names=tuple(CUES),
    words=tuple((name,) for name in CUES),
    coarse_names=tuple(TREE),
    coarse_words=tuple((name,) for name in TREE),
    coarse_of=(0, 0, 1, 1),
)

_OTHERS = ("this", "This", "is", "about", "it", "It", "card", "arrival", "linking")
_WORDS = (*CUES, *TREE, *(cue for cues in CUES.values() for cue in cues), *FILLERS, *_OTHERS)
_LETTERS = string.ascii_letters + string.digits + string.punctuation


def toy_rows(per_class, seed=0):
    """Texts and class names, shuffled. Each text has three words that only its class uses."""
    generator = np.random.default_rng(seed)
    names = [str(name) for name in generator.permutation(np.repeat(list(CUES), per_class))]
    texts = []
    for name in names:
        words = [*generator.choice(CUES[name], 3), *generator.choice(FILLERS, generator.integers(1, 4))]
        texts.append(" ".join(generator.permutation(words)))
    return texts, names


def rows_of_several(count, seed=0, share=0.3):
    """Texts and the names of their labels. Each label of a text puts two of its own words into it."""
    generator = np.random.default_rng(seed)
    labels = [[name for name in CUES if generator.random() < share] for _ in range(count)]
    words = [
        [*generator.choice(FILLERS, 3), *(w for name in own for w in generator.choice(CUES[name], 2))]
        for own in labels
    ]
    return [" ".join(generator.permutation(own)) for own in words], labels


def rated_rows(count, seed=0):
    """Texts, each with its number of joyful words less that of angry ones: from -4 to 4."""
    generator = np.random.default_rng(seed)
    signs = generator.choice([-1, 0, 1], (count, 4))
    words = {-1: CUES["anger"], 0: FILLERS, 1: CUES["joy"]}
    texts = [
        " ".join([*(generator.choice(words[s]) for s in own), generator.choice(FILLERS)]) for own in signs
    ]
    return texts, signs.sum(1)


def number_task(train=120, others=60, seed=0):
    """Its numbers are far from standard units."""

    def rows(count, part):
        texts, numbers = rated_rows(count, 4 * seed + part)
        return Rows(texts, 5000 + 250.0 * numbers)

    labels = Labels(("value",), (("value",),), ("value",), (("value",),), (0,))
    return Task(labels, rows(train, 0), rows(others, 1), rows(others, 2), rows(others, 3))


def toy_task(train=12, others=8, pool=10, seed=0):
    """A task with this many rows of each class in its parts."""

    def rows(per_class, part):
        texts, names = toy_rows(per_class, 4 * seed + part)
        return Rows(texts, np.array([LABELS.names.index(name) for name in names], np.int64))

    return Task(LABELS, rows(train, 0), rows(others, 1), rows(others, 2), rows(pool, 3))


def build_encoder(folder, family="roberta", *, hidden_size=32, layers=2, max_length=160, dropout=0.1, seed=0):
    """Saves a random encoder of this family with its tokenizer, and gives the folder."""
    import torch
    import transformers

    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer, pad = save_tokenizer(folder, family)
    kind = "bert" if family == "sentence" else family
    shape = {"vocab_size": tokenizer.get_vocab_size(), "pad_token_id": pad}
    shape["max_position_embeddings"] = max_length + (pad + 1 if pad else 0)
    if family == "distilbert":
        shape |= {"dim": hidden_size, "hidden_dim": 2 * hidden_size, "n_layers": layers, "n_heads": 2}
        shape |= {"dropout": dropout, "attention_dropout": dropout}
    else:
        shape |= {"hidden_size": hidden_size, "intermediate_size": 2 * hidden_size}
        shape |= {"num_hidden_layers": layers, "num_attention_heads": 2}
        shape |= {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
    if family == "albert":
        shape["embedding_size"] = hidden_size // 2
    builder = transformers.AutoModel if family == "sentence" else transformers.AutoModelForMaskedLM
    if family == "modernbert":
        shape |= {
            "local_attention": 4,
            "cls_token_id": 0,
            "sep_token_id": 2,
            "bos_token_id": 0,
            "eos_token_id": 2,
        }
    if family in DECODERS:
        builder = transformers.AutoModelForCausalLM
        shape |= {"bos_token_id": 0, "eos_token_id": 2}
        shape |= {} if family == "gpt2" else {"num_key_value_heads": 1, "head_dim": hidden_size // 2}
    transformers.utils.logging.disable_progress_bar()
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        model = builder.from_config(transformers.AutoConfig.for_model(kind, **shape))
        # The library's own start would leave the mask's vector nearly blind to the text, and biases zero.
        for name, parameter in model.named_parameters():
            if any(table in name for table in ("word_embeddings", "tok_embeddings", "embed_tokens")):
                parameter.normal_(std=0.3)
            elif parameter.ndim == 1:
                parameter.add_(0.05 * torch.randn_like(parameter))
            elif "embeddings" not in name:
                parameter.normal_(std=0.7 / parameter.shape[1] ** 0.5)
    model.save_pretrained(folder)
    if family == "sentence":
        (folder / "modules.json").write_text(json.dumps([{"path": ""}, {"path": "1_Pooling"}]))
        (folder / "1_Pooling").mkdir(exist_ok=True)
        (folder / "1_Pooling" / "config.json").write_text(json.dumps({"pooling_mode_mean_tokens": True}))
    return folder


def add_dense(folder, weight):
    """Puts a Dense module, with its default tanh, after a `sentence` encoder's pooling."""
    import torch

    (folder / "modules.json").write_text(json.dumps([{"path": p} for p in ("", "1_Pooling", "2_Dense")]))
    (folder / "2_Dense").mkdir()
    sizes = {"out_features": weight.shape[0], "in_features": weight.shape[1], "bias": False}
    (folder / "2_Dense" / "config.json").write_text(json.dumps(sizes))
    torch.save(
        {"linear.weight": torch.tensor(weight, dtype=torch.float32)}, folder / "2_Dense/pytorch_model.bin"
    )
    return folder


def save_tokenizer(folder, family):
    """Of the kind that the family really uses. Every toy word is one token."""
    from tokenizers import AddedToken, processors

    is_modern = family in ("modernbert", *DECODERS)
    if is_modern or family in ("roberta", "xlm-roberta", "mpnet"):
        special = {"cls": "<s>", "pad": "<pad>", "sep": "</s>", "unk": "<unk>", "mask": "<mask>"}
    else:
        special = {"pad": "[PAD]", "unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"}
    build = {"roberta": _byte_pairs, "xlm-roberta": _unigram, "albert": _unigram}.get(family, _word_pieces)
    if family in DECODERS:
        del special["mask"]
    tokenizer = (_byte_pairs if is_modern else build)(special)
    tokenizer.add_special_tokens(
        [AddedToken(token, lstrip=role == "mask") for role, token in special.items()]
    )
    frame = [(special[role], tokenizer.token_to_id(special[role])) for role in ("cls", "sep")]
    single = "$A" if family in DECODERS else f"{special['cls']} $A {special['sep']}"
    if family in DECODERS:
        pair = "$A $B:1"
    elif special["sep"] == "</s>":
        pair = f"{single} </s> $B </s>"
    else:
        pair = f"{single} $B:1 [SEP]:1"
    tokenizer.post_processor = processors.TemplateProcessing(single=single, pair=pair, special_tokens=frame)
    tokenizer.save(str(folder / "tokenizer.json"))
    declared = {f"{role}_token": token for role, token in special.items()}
    (folder / "tokenizer_config.json").write_text(
        json.dumps({**declared, "tokenizer_class": "PreTrainedTokenizerFast"})
    )
    return tokenizer, tokenizer.token_to_id(special["pad"])


def _numbered(tokens):
    return {token: number for number, token in enumerate(dict.fromkeys(tokens))}


def _byte_pairs(special):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokens = _numbered([*special.values(), *alphabet, *_WORDS, *(f"Ġ{word}" for word in _WORDS)])
    tokenizer = Tokenizer(models.BPE(tokens, [], ignore_merges=True))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _unigram(special):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    pieces = [(token, 0.0) for token in special.values()]
    pieces += [(f"▁{word}", -1.0) for word in _WORDS] + [(letter, -5.0) for letter in f"▁{_LETTERS}"]
    tokenizer = Tokenizer(models.Unigram(pieces, list(special).index("unk")))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    tokenizer.decoder = decoders.Metaspace()
    return tokenizer


def _word_pieces(special):
    from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

    tokens = _numbered([*special.values(), *_WORDS, *_LETTERS, *(f"##{letter}" for letter in _LETTERS)])
    tokenizer = Tokenizer(models.WordPiece(tokens, unk_token=special["unk"]))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    return tokenizer


def in_hub_cache(cache, name, encoder):
    """Makes it seem that the hub had once given this folder's encoder under this name."""
    repository, commit = cache / f"models--{name.replace('/', '--')}", "c0ffee00" * 5
    for part in ("refs", "blobs", f"snapshots/{commit}"):
        (repository / part).mkdir(parents=True)
    (repository / "refs" / "main").write_text(commit)
    for file in encoder.iterdir():
        (repository / "blobs" / file.name).write_bytes(file.read_bytes())
        (repository / "snapshots" / commit / file.name).symlink_to(f"../../blobs/{file.name}")
