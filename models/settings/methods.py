"""The built-in methods and the settings that each reads. Imports without torch."""

from collections.abc import Mapping
from dataclasses import replace

from models.settings.common import ARE_NUMBERS, ARE_PAIRS, CONTRASTS, ENCODER, SHARED, UNLABELLED
from models.settings.declaration import Condition, Method, Setting, keeps, when

_STANDARDIZE = Setting(
    "standardize",
    True,
    "Scales each feature to mean 0 and variance 1, using the pretrained encoder's embeddings of the "
    "training rows.",
    # Pooled vectors differ so little before training that the first steps would throw them far out of range.
    unless=(
        (
            Condition(
                "an encoder learns under a fresh head that reads no mask",
                lambda now: (
                    now.trains_encoder and "template" not in now.values and not now.values["head_first"]
                ),
            ),
            False,
        ),
    ),
)
_PENALTY = Setting(
    "penalty",
    100.0,
    "The L2 penalty, which is scikit-learn's 1 / C. The fit minimises summed cross-entropy + penalty × "
    "‖W‖² / 2.",
    low=0,
    exclusive=True,
    when=Condition(
        "the encoder is frozen or `head_first` is on",
        lambda now: not now.trains_encoder or now.values["head_first"],
    ),
)
_CALIBRATION = (
    Setting(
        "tara_form",
        "residual_product",
        "The formula that gives the head's output `h`.",
        choices=("paper", "product", "residual", "residual_product"),
    ),
    Setting("directions", 128, "K, the number of rows of the head's matrices W and S.", low=1),
    Setting(
        "decoder",
        "linear",
        "The map D from K dimensions back to the embedding: linear, or an MLP with K hidden units.",
        choices=("linear", "mlp"),
    ),
    Setting(
        "init",
        "gaussian",
        "The weight initialisation of W and S.",
        choices=("gaussian", "xavier", "eye", "orthogonal"),
    ),
    # The other forms overfit far sooner on standardised features; `paper` hardly learns without them.
    replace(_STANDARDIZE, default=False, unless=((when("tara_form", "paper"), True),)),
)
_RATIO_FORM = Setting(
    "ratio_form",
    "norm",
    "`norm` computes the `ratio` loss from the norms of S's rows. `exact` computes the paper's formula "
    "on labelled and unlabelled rows.",
    choices=("norm", "exact"),
    when=keeps("ratio"),
)
_METRIC = (
    Setting(
        "distance",
        "poincare",
        "The distance from `h` to an anchor: hyperbolic or Euclidean.",
        choices=("poincare", "euclidean"),
        when=keeps("metric"),
    ),
    Setting(
        "anchors",
        "coarse",
        "Whether each coarse class or each fine class gets an anchor.",
        choices=("coarse", "fine"),
        when=keeps("metric"),
    ),
    Setting(
        "metric_scale",
        1.0,
        "Before distances are taken, `h` is centred, and scaled so that the pretrained embeddings have this "
        "norm.",
        low=0,
        exclusive=True,
        when=keeps("metric"),
    ),
    Setting(
        "curvature",
        1.0,
        "c, where the Poincaré ball has curvature −c.",
        low=0,
        exclusive=True,
        when=Condition("`distance` is `poincare`", lambda now: now.values.get("distance") == "poincare"),
    ),
)
_HAS_PROTOTYPES = Condition(
    "the method is `prototype` or `contrastive`, or on top of one", lambda now: now.has_prototypes
)
_PROTOTYPES = (
    Setting(
        "name_weight",
        2.0,
        "How many training examples a class's name (or all its label words) counts as. 0 ignores names.",
        low=0,
        when=_HAS_PROTOTYPES,
        unless=((ARE_PAIRS, 0.0),),
    ),
    Setting(
        "shrinkage",
        0.5,
        "How far the whitening covariance is shrunk towards the identity. 1 turns whitening off.",
        low=0.01,
        high=1,
        when=_HAS_PROTOTYPES,
    ),
    Setting(
        "kernel_weight",
        1.0,
        "The weight of kernel ridge regression, relative to the cosine similarity to the class mean.",
        low=0,
        when=_HAS_PROTOTYPES,
    ),
    Setting(
        "unlabelled",
        False,
        "Semi-supervised learning: also uses `pool_size` unlabelled texts.",
        when=_HAS_PROTOTYPES,
    ),
    Setting(
        "neighbours",
        10,
        "Moves each embedding halfway to the mean of up to this many nearest unlabelled texts.",
        low=0,
        when=UNLABELLED,
    ),
    Setting(
        "unlabelled_weight",
        0.3,
        "The weight of a pseudo-labelled text in a class mean, where a labelled one has 1.",
        low=0,
        when=Condition(
            "`unlabelled` is on, and a row has one class",
            lambda now: UNLABELLED.holds(now) and not now.target.has_several,
        ),
    ),
)
_CONTRAST = Setting(
    "contrast_temperature",
    0.1,
    "The temperature of the supervised contrastive loss.",
    low=0,
    exclusive=True,
    when=CONTRASTS,
)
_HIDDEN_SIZE = Setting("hidden_size", 50, "The number of hidden units in each network.", low=1)
_EPISTEMIC = (
    _HIDDEN_SIZE,
    replace(_STANDARDIZE, when=Condition("`on_top_of` is `none`", lambda now: not now.has_prototypes)),
    *_PROTOTYPES,
    _CONTRAST,
)
_PRIOR_SCALE = Setting(
    "prior_scale",
    1.0,
    "The weight of the random prior networks, which are never trained.",
    low=0,
    # A number is learnt in standard units. A logit's prior would spread it far wider than the labels are.
    unless=((ARE_NUMBERS, 0.5),),
)
_INDICES = (
    Setting(
        "train_indices", 5, "How many indices or dropout masks are sampled in each training step.", low=1
    ),
    Setting(
        "eval_indices", 1000, "How many indices or dropout masks each prediction is averaged over.", low=1
    ),
)
_OF_HEADS = {setting.name: replace(setting, when=None) for setting in SHARED}
IN_CONTEXT = "in_context"
_OF_IN_CONTEXT = (
    Setting(
        "llm",
        "HuggingFaceTB/SmolLM2-1.7B-Instruct",
        "The causal language model: a name on the Hugging Face Hub, `name@revision`, or a folder.",
    ),
    Setting("examples", 20, "How many of the nearest training rows a prompt shows, if they fit.", low=0),
    replace(
        ENCODER,
        default="sentence-transformers/all-mpnet-base-v2",
        help="The encoder that finds the nearest rows.",
        when=Condition("`examples` is above 0", lambda now: now.values["examples"] > 0),
    ),
    Setting(
        "instruction", "Classify the text.", "The sentence that opens the prompt, and says what the task is."
    ),
    Setting(
        "prompt_tokens", 4096, "The maximum prompt length in tokens, within the model's context.", low=64
    ),
    replace(
        _OF_HEADS["max_length"],
        help="The maximum length of each text in a prompt, in tokens. `auto` is a quarter of the prompt.",
    ),
    replace(
        _OF_HEADS["precision"],
        help="The language model's precision. `auto` is `fp32` on a CPU, and half precision on a GPU.",
    ),
)
_TARA = "models.methods.tara:Tara"
_LINEAR_DEFAULTS = {"head_first": True, "lr": 1e-4}

_DECLARED = (
    Method(
        "zero_shot",
        "models.methods.cloze:Cloze",
        "Scores each class's label words at the prompt's mask, with no training.",
        cloze=True,
        fit="none",
        has_parameters=False,
    ),
    Method(
        "prompt",
        "models.methods.cloze:Cloze",
        "Prompt-based training: the label words' scores, trained with cross-entropy.",
        cloze=True,
        has_parameters=False,
    ),
    Method(
        "context_calibration",
        "models.methods.cloze:ContextCalibration",
        "Trains a scale and a shift for each class's score, initialised from content-free inputs.",
        defaults={"lm_head": "frozen", "lr": 1e-2},
        cloze=True,
        centres_scores=True,
    ),
    Method(
        "proxy_nca",
        _TARA,
        "`tml` with Euclidean distance and an anchor for each fine class.",
        settings=(*_CALIBRATION, *_METRIC),
        terms=("metric",),
        defaults={"distance": "euclidean", "anchors": "fine"},
        cloze=True,
    ),
    Method(
        "tml",
        _TARA,
        "The calibration head, with a hyperbolic metric learning loss on the coarse classes.",
        settings=(*_CALIBRATION, *_METRIC),
        terms=("metric",),
        cloze=True,
    ),
    Method(
        "tara",
        _TARA,
        "The calibration head, with losses that keep W orthogonal and S balanced.",
        settings=(*_CALIBRATION, _RATIO_FORM),
        terms=("orth", "ratio"),
        cloze=True,
    ),
    Method(
        "tara_tml",
        _TARA,
        "The calibration head, with the losses of both `tara` and `tml`.",
        settings=(*_CALIBRATION, _RATIO_FORM, *_METRIC),
        terms=("orth", "ratio", "metric"),
        cloze=True,
    ),
    Method(
        "probe",
        "models.methods.probe:Probe",
        "A linear probe: logistic regression on standardised embeddings.",
        settings=(_PENALTY, _STANDARDIZE),
        defaults=_LINEAR_DEFAULTS,
        prefers_mask=True,
        fit="exact",
    ),
    Method(
        "blend",
        "models.methods.probe:Blend",
        "`probe`, added to the centred scores of `zero_shot`.",
        settings=(
            _PENALTY,
            _STANDARDIZE,
            Setting("blend_weight", 1.0, "The weight of the zero-shot scores.", low=0),
        ),
        defaults={**_LINEAR_DEFAULTS, "lm_head": "frozen"},
        cloze=True,
        centres_scores=True,
        fit="exact",
    ),
    Method(
        "prototype",
        "models.methods.prototype:Prototype",
        "Nearest class mean on whitened embeddings, in closed form from the examples and class names.",
        settings=_PROTOTYPES,
        fit="exact",
        has_parameters=False,
        base="prototype",
    ),
    Method(
        "contrastive",
        "models.methods.prototype:Prototype",
        "Fine-tunes the encoder with a supervised contrastive loss, then applies `prototype`.",
        settings=(*_PROTOTYPES, _CONTRAST),
        fit="exact",
        has_parameters=False,
        base="contrastive",
    ),
    Method(
        "mlp",
        "models.methods.mlp:Mlp",
        "A multilayer perceptron with one hidden layer.",
        settings=(_HIDDEN_SIZE, _STANDARDIZE),
    ),
    Method(
        "epinet",
        "models.methods.epinet:Epinet",
        "`mlp`, plus a learned network and a fixed prior network that also take a random index.",
        settings=(
            *_EPISTEMIC,
            Setting(
                "epinet_form",
                "projected",
                "`projected` networks output a matrix that multiplies the index. `concat` networks output "
                "the logits directly.",
                choices=("projected", "concat"),
            ),
            Setting("index_size", 30, "The dimension of the epistemic index z.", low=1),
            _PRIOR_SCALE,
            *_INDICES,
        ),
        defaults={"prior_scale": 2.0},
        epistemic=True,
        stacks=True,
    ),
    Method(
        "ensemble",
        "models.methods.ensemble:Ensemble",
        "An ensemble of `mlp` heads, each with a random prior network.",
        settings=(
            *_EPISTEMIC,
            Setting("members", 10, "The number of heads in the ensemble.", low=2),
            _PRIOR_SCALE,
        ),
        epistemic=True,
        stacks=True,
    ),
    Method(
        "dropout",
        "models.methods.dropout:Dropout",
        "Monte Carlo dropout: `mlp` with dropout left on at inference.",
        settings=(
            *_EPISTEMIC,
            Setting("dropout", 0.2, "The dropout rate of the hidden layer.", low=0, high=1, exclusive=True),
            *_INDICES,
        ),
        epistemic=True,
        stacks=True,
    ),
    Method(
        "tfidf",
        "models.methods.tfidf:Tfidf",
        "Logistic regression on TF-IDF, with no encoder.",
        settings=(
            Setting("word_ngrams", 2, "The longest word n-gram.", low=1, high=5),
            Setting(
                "character_ngrams",
                0,
                "Also uses character n-grams from 2 up to this length. 0 is off.",
                low=0,
                high=8,
            ),
            Setting(
                "tfidf_penalty",
                0.1,
                "The L2 penalty, which is scikit-learn's 1 / C, or for numbers its ridge's alpha.",
                low=0,
                exclusive=True,
                unless=((ARE_NUMBERS, 1.0),),
            ),
            _OF_HEADS["class_weight"],
        ),
        whole=True,
        answers_with=("predict_proba", "predict"),
    ),
    Method(
        IN_CONTEXT,
        "models.methods.in_context:InContext",
        "In-context learning: a language model reads the nearest examples, and scores the class names.",
        settings=_OF_IN_CONTEXT,
        whole=True,
        uses_gpu=True,
    ),
)

METHODS: Mapping[str, Method] = {method.name: method for method in _DECLARED}
