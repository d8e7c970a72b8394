"""The likelihoods of answers, against a loop that runs the model once for each."""

import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from models.encoders import answering
from models.encoders.answering import Answering, load_llm
from models.encoders.description import describe
from models.encoders.layouts import TREE_DECODERS
from models.errors import ModelError
from models.runtime import using_threads
from tests.llms import build_llm

CPU, CONTEXT = torch.device("cpu"), 48
SHARED = list(range(10, 22))
# One is the start of another, two share a start, and the longest outgrows a window.
ANSWERS = [[7], [7, 8, 2], [7, 8, 9, 2], [9, 8, 2], [30, 31, 32, 33, 34, 35, 2]]
PROMPTS = [
    [*SHARED, 40, 41, 42],
    [*SHARED, *range(50, 79)],  # With the longest answer, it fills the context.
    [*SHARED[:5], *range(90, 104)],
    [*SHARED, 43, 41, 42, 44],
]
ODD_PROMPTS = [SHARED, SHARED[:3], [60, 61, 62]]

_MIXED = {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]}
WINDOWS = {
    **{family: {"sliding_window": 4} for family in ("mistral", "mixtral", "phi3", "starcoder2")},
    **dict.fromkeys(("ministral", "gemma2", "gemma3_text", "olmo3", "cohere2"), _MIXED),
    **dict.fromkeys(("qwen2", "qwen3", "smollm3"), _MIXED | {"use_sliding_window": True}),
    "qwen3_moe": {"sliding_window": 4, "use_sliding_window": True},
}
OTHERS = {"bloom": {}, "gptj": {"rotary_dim": 8}, "lfm2": {"layer_types": ["conv", "full_attention"]}}
CASES = [
    *(pytest.param(family, {}, id=family) for family in TREE_DECODERS),
    *(pytest.param(family, own, id=f"{family}-window") for family, own in WINDOWS.items()),
    *(pytest.param(family, own, id=f"{family}-no-tree") for family, own in OTHERS.items()),
]


@torch.no_grad()
def plain_loop(folder, prompts, answers=ANSWERS):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    found = np.zeros((len(prompts), len(answers)))
    for row, prompt in enumerate(prompts):
        for column, answer in enumerate(answers):
            steps = model(torch.tensor([prompt + answer]), use_cache=False).logits[0].log_softmax(1)
            found[row, column] = sum(steps[len(prompt) - 1 + at, token] for at, token in enumerate(answer))
    return found


def answerer(folder, device=CPU, dtype=torch.float32):
    llm = describe(folder, Path())
    return Answering(llm, load_llm(llm, torch.device(device), dtype), ANSWERS, SHARED)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return build_llm(tmp_path_factory.mktemp("llama"), context=CONTEXT)


@pytest.mark.parametrize(("family", "settings"), CASES)
def test_each_family_gives_the_plain_loops_likelihoods(tmp_path, family, settings):
    folder = build_llm(tmp_path, family, context=CONTEXT, **settings)
    ours, wanted = answerer(folder), plain_loop(folder, PROMPTS + ODD_PROMPTS)
    assert np.abs(wanted[0] - wanted[3]).max() > 2e-3, "the model must heed its prompt"
    assert ours.log_likelihoods(PROMPTS + ODD_PROMPTS) == pytest.approx(wanted, abs=1e-4)
    if family in TREE_DECODERS:
        # As on a GPU: in one batch, with padding.
        with torch.no_grad():
            assert ours._by_trees(PROMPTS).numpy() == pytest.approx(wanted[: len(PROMPTS)], abs=1e-4)


def test_a_prompt_takes_two_passes_and_its_opening_is_not_read_again(llama):
    ours, widths = answerer(llama), []
    words = ours._model.get_input_embeddings()
    hook = words.register_forward_pre_hook(lambda _, ids: widths.append(ids[0].numel()))
    ours.log_likelihoods(PROMPTS[:1])
    hook.remove()
    starts = {tuple(answer[:length]) for answer in ANSWERS for length in range(len(answer))}
    assert widths == [len(PROMPTS[0]) - len(SHARED) - 1, len(starts)]


def test_many_answers_are_scored_in_several_trees(llama, monkeypatch):
    monkeypatch.setattr(answering, "TREE_TOKENS", 5)
    ours = answerer(llama)
    assert len(ours._trees) == 4
    assert ours.log_likelihoods(PROMPTS) == pytest.approx(plain_loop(llama, PROMPTS), abs=1e-4)


def test_on_a_cpu_neither_company_nor_threads_change_a_bit(llama):
    alone = np.concatenate([answerer(llama).log_likelihoods([prompt]) for prompt in PROMPTS])
    with using_threads(3):
        assert np.array_equal(answerer(llama).log_likelihoods(PROMPTS), alone)


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.2)])
def test_a_gpu_takes_prompts_in_batches_and_halves_one_that_does_not_fit(llama, device, dtype, tolerance):
    ours, sizes = answerer(llama, device, dtype), []

    def short_of_memory(module, ids):
        sizes.append(len(ids[0]))
        if len(ids[0]) > 2:
            raise torch.OutOfMemoryError

    hook = ours._model.get_input_embeddings().register_forward_pre_hook(short_of_memory)
    found = ours.log_likelihoods(PROMPTS)
    hook.remove()
    assert sizes == [4, 2, 2, 2, 2]
    assert found == pytest.approx(plain_loop(llama, PROMPTS), abs=tolerance)


def test_a_process_keeps_one_model_at_a_time(llama, tmp_path):
    first = answerer(llama)._model
    assert answerer(llama)._model is first
    first = weakref.ref(first)
    answerer(build_llm(tmp_path, seed=1))
    assert first() is None


def test_a_model_saved_without_its_head_is_refused(llama, tmp_path):
    folder = build_llm(tmp_path)
    transformers.AutoModel.from_pretrained(llama).save_pretrained(folder)
    (tmp_path / "config.json").write_text(Path(llama, "config.json").read_text())
    with pytest.raises(ModelError, match=r"no tensor 'lm_head\.weight'"):
        answerer(folder)
