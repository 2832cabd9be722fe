"""The one setting that sizes a lesson, and the models that go with it."""

from dataclasses import dataclass

from memlib.errors import MemlibError

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
READER_MODEL = "google/flan-t5-base"
GPU_MODEL = "Qwen/Qwen2.5-7B-Instruct"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
FILTER_ENCODER = "FacebookAI/roberta-base"
ENCODERS = {
    "en": "sentence-transformers/all-MiniLM-L6-v2",
    "zh": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}


@dataclass(frozen=True)
class Scale:
    name: str
    small_model: str
    chat_model: str
    reader_model: str
    frozen_model: str = SMALL_MODEL  # reads Pref-LSTM's soft tokens
    head_encoder: str = ENCODERS["en"]  # frozen under the paper's filter head
    filter_encoder: str = FILTER_ENCODER  # tuned, in our filter
    ranker_model: str = SMALL_MODEL  # ranks replies, in PRIME
    policy_model: str = SMALL_MODEL  # plays SaliMory's three roles

    @property
    def is_quick(self) -> bool:
        return self.name == "quick"


SCALES = {
    "quick": Scale("quick", SMALL_MODEL, CHAT_MODEL, READER_MODEL),
    "full": Scale("full", SMALL_MODEL, CHAT_MODEL, READER_MODEL),
    "gpu": Scale(
        "gpu",
        CHAT_MODEL,
        GPU_MODEL,
        GPU_MODEL,
        "mistralai/Mistral-7B-Instruct-v0.2",
        "google/bert_uncased_L-8_H-512_A-8",
        ranker_model=GPU_MODEL,
        policy_model=GPU_MODEL,
    ),
}


def scale_named(name: str) -> Scale:
    if name not in SCALES:
        raise MemlibError(f"Unknown scale {name!r}. Choose from {', '.join(SCALES)}.")
    return SCALES[name]
