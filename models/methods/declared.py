"""The built-in methods and the settings that each reads. Imports without torch."""

from collections.abc import Mapping
from dataclasses import replace

from models.settings.common import ARE_PAIRS, CONTRASTS, SHARED, UNLABELLED
from models.settings.declaration import Condition, Method, Setting, keeps, when

_STANDARDIZE = Setting(
    "standardize",
    True,
    "Gives each feature mean 0 and variance 1 over the training rows, as the pretrained encoder sees them.",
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
    "The exact fit minimises summed cross-entropy + penalty × ‖W‖² / 2. It is 1 / C of scikit-learn.",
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
        "How relevance and ratio make `h`.",
        choices=("paper", "product", "residual", "residual_product"),
    ),
    Setting("directions", 128, "K: the rows of W and of S.", low=1),
    Setting("decoder", "linear", "D: linear, or with a hidden layer of K.", choices=("linear", "mlp")),
    Setting("init", "gaussian", "How W and S start.", choices=("gaussian", "xavier", "eye", "orthogonal")),
    # The other forms overfit far sooner on standardised features; `paper` hardly learns without them.
    replace(_STANDARDIZE, default=False, unless=((when("tara_form", "paper"), True),)),
)
_RATIO_FORM = Setting(
    "ratio_form",
    "norm",
    "The `ratio` term on the norms of S's rows, or exactly, over labelled and unlabelled rows.",
    choices=("norm", "exact"),
    when=keeps("ratio"),
)
_METRIC = (
    Setting(
        "distance",
        "poincare",
        "From `h` to an anchor.",
        choices=("poincare", "euclidean"),
        when=keeps("metric"),
    ),
    Setting(
        "anchors",
        "coarse",
        "The classes that get an anchor.",
        choices=("coarse", "fine"),
        when=keeps("metric"),
    ),
    Setting(
        "metric_scale",
        1.0,
        "For distances, `h` is centred, and scaled so that the pretrained vectors have this norm.",
        low=0,
        exclusive=True,
        when=keeps("metric"),
    ),
    Setting(
        "curvature",
        1.0,
        "The Poincaré ball has curvature minus this.",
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
        "A class's name, or its label words together, count as this many rows. 0 leaves them out.",
        low=0,
        when=_HAS_PROTOTYPES,
        unless=((ARE_PAIRS, 0.0),),
    ),
    Setting(
        "shrinkage",
        0.5,
        "The share of the identity in the covariance that whitens. 1 is no whitening.",
        low=0.01,
        high=1,
        when=_HAS_PROTOTYPES,
    ),
    Setting(
        "kernel_weight",
        1.0,
        "The weight of kernel ridge regression beside the cosine to the class's mean.",
        low=0,
        when=_HAS_PROTOTYPES,
    ),
    Setting("unlabelled", False, "Also learns from `pool_size` unlabelled texts.", when=_HAS_PROTOTYPES),
    Setting(
        "neighbours",
        10,
        "A text's vector moves halfway to the mean of up to this many unlabelled texts, the nearest.",
        low=0,
        when=UNLABELLED,
    ),
    Setting(
        "unlabelled_weight",
        0.3,
        "What an unlabelled text counts for in the mean of the class that claims it.",
        low=0,
        when=Condition(
            "`unlabelled` is on, and a row has one class",
            lambda now: UNLABELLED.holds(now) and not now.has_several_labels,
        ),
    ),
)
_CONTRAST = Setting(
    "contrast_temperature",
    0.1,
    "The contrastive loss divides cosines by this.",
    low=0,
    exclusive=True,
    when=CONTRASTS,
)
_HIDDEN_SIZE = Setting("hidden_size", 50, "The units of each network's hidden layer.", low=1)
_EPISTEMIC = (
    _HIDDEN_SIZE,
    replace(_STANDARDIZE, when=Condition("`on_top_of` is `none`", lambda now: not now.has_prototypes)),
    *_PROTOTYPES,
    _CONTRAST,
)
_PRIOR_SCALE = Setting("prior_scale", 1.0, "The weight of the networks that are never trained.", low=0)
_INDICES = (
    Setting("train_indices", 5, "Indices that each step's loss is averaged over.", low=1),
    Setting("eval_indices", 1000, "Indices that predictions are averaged over.", low=1),
)
_TARA = "models.methods.tara:Tara"
_LINEAR_DEFAULTS = {"head_first": True, "lr": 1e-4}

_DECLARED = (
    Method(
        "zero_shot",
        "models.methods.cloze:Cloze",
        "The label words' scores at the mask, with no training.",
        cloze=True,
        fit="none",
        has_parameters=False,
    ),
    Method(
        "prompt",
        "models.methods.cloze:Cloze",
        "The same scores, trained with cross-entropy.",
        cloze=True,
        has_parameters=False,
    ),
    Method(
        "context_calibration",
        "models.methods.context_calibration:ContextCalibration",
        "A scale and shift of each label score, started from content-free inputs.",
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
        "The calibration head, drawn towards its coarse class's anchor in the Poincaré ball.",
        settings=(*_CALIBRATION, *_METRIC),
        terms=("metric",),
        cloze=True,
    ),
    Method(
        "tara",
        _TARA,
        "The calibration head, with an orthogonal W and a balanced S.",
        settings=(*_CALIBRATION, _RATIO_FORM),
        terms=("orth", "ratio"),
        cloze=True,
    ),
    Method(
        "tara_tml",
        _TARA,
        "The calibration head with the terms of both `tara` and `tml`.",
        settings=(*_CALIBRATION, _RATIO_FORM, *_METRIC),
        terms=("orth", "ratio", "metric"),
        cloze=True,
    ),
    Method(
        "probe",
        "models.methods.probe:Probe",
        "Logistic regression on standardised features.",
        settings=(_PENALTY, _STANDARDIZE),
        defaults=_LINEAR_DEFAULTS,
        prefers_mask=True,
        fit="exact",
    ),
    Method(
        "blend",
        "models.methods.probe:Blend",
        "`probe`, added to the zero-shot label scores less their mean.",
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
        "Class means in a whitened space, solved in closed form from the shots and the classes' names.",
        settings=_PROTOTYPES,
        fit="exact",
        has_parameters=False,
        base="prototype",
    ),
    Method(
        "contrastive",
        "models.methods.prototype:Prototype",
        "`prototype`, on an encoder that was first trained with a supervised contrastive loss.",
        settings=(*_PROTOTYPES, _CONTRAST),
        fit="exact",
        has_parameters=False,
        base="contrastive",
    ),
    Method("mlp", "models.methods.mlp:Mlp", "One hidden layer.", settings=(_HIDDEN_SIZE, _STANDARDIZE)),
    Method(
        "epinet",
        "models.methods.epinet:Epinet",
        "`mlp`, plus a learned and a prior network that also read an epistemic index.",
        settings=(
            *_EPISTEMIC,
            Setting(
                "epinet_form",
                "projected",
                "Each network gives a matrix that multiplies the index, or gives the logits themselves.",
                choices=("projected", "concat"),
            ),
            Setting("index_size", 30, "The numbers in an epistemic index.", low=1),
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
        "Several `mlp` heads, each with a random prior network.",
        settings=(*_EPISTEMIC, Setting("members", 10, "The heads: each is one index.", low=2), _PRIOR_SCALE),
        epistemic=True,
        stacks=True,
    ),
    Method(
        "dropout",
        "models.methods.dropout:Dropout",
        "`mlp` with dropout left on; each mask is one index.",
        settings=(
            *_EPISTEMIC,
            Setting("dropout", 0.2, "The share of hidden units dropped.", low=0, high=1, exclusive=True),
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
            Setting("word_ngrams", 2, "The most words in a term.", low=1, high=5),
            Setting(
                "character_ngrams",
                0,
                "Also counts runs of 2 to this many characters. 0 is off.",
                low=0,
                high=8,
            ),
            Setting("tfidf_penalty", 0.1, "1 / C of scikit-learn.", low=0, exclusive=True),
            *(replace(setting, when=None) for setting in SHARED if setting.name == "class_weight"),
        ),
        whole=True,
    ),
)

METHODS: Mapping[str, Method] = {method.name: method for method in _DECLARED}
