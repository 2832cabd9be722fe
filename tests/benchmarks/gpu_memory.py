"""Each lesson's peak GPU memory in bfloat16, worked out from its models' shapes. It needs no GPU.

Run it with: python tests/benchmarks/gpu_memory.py
"""

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from memlib.methods.salimory.policy import PROMPTS_AT_ONCE
from memlib.models.adapters import BATCH_SIZE, REPLY_TOKENS
from memlib.models.language import BATCH_PROMPTS, BATCH_TOKENS

SIZES = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
SIZES += ("num_key_value_heads", "tie_word_embeddings")
# CUDA itself, the encoders, and lesson 20's training of roberta-base on short turns.
ALWAYS = 1.5e9


class Model:
    """Bytes."""

    def __init__(self, family, *sizes):
        config = AutoConfig.for_model(family, **dict(zip(SIZES, sizes, strict=True)))
        with torch.device("meta"):
            self.weights = 2 * AutoModelForCausalLM.from_config(config).num_parameters()
        self.words, self.width, self.inner, self.layers, heads, key_heads, _ = sizes
        self.kept_a_token = 2 * 2 * self.layers * self.width * key_heads / heads
        # The largest batch: its keys and values, and one layer's activations while its prompts are read.
        tokens = min(BATCH_TOKENS, 1e9 / self.kept_a_token)
        self.generating = (tokens + 80 * BATCH_PROMPTS) * self.kept_a_token
        self.generating += tokens * 2 * (3 * self.inner + 4 * self.width)

    def training(self, tokens, scored):
        """Each layer's checkpoint, one layer recomputed with its gradients, and the logits with theirs."""
        recomputed = 4 * (6 * self.inner + 10 * self.width)
        return tokens * (2 * self.layers * self.width + recomputed) + scored * self.words * 14


def peaks(chat, frozen, small):
    """The copies of each model are those that tests/rehearse.py counts."""
    lora = chat.training(BATCH_SIZE * (512 + REPLY_TOKENS), BATCH_SIZE * REPLY_TOKENS)
    soft = frozen.training(8 * 150, 8 * 32) + 8 * frozen.words * frozen.width
    tree = 1.5 * (3e9 + 40 * PROMPTS_AT_ONCE / 2 * chat.kept_a_token)  # the tuned half is read again
    last_block = 12 * chat.width * chat.inner + 1e9
    return {
        "00 to 11, 50, 52": chat.weights + chat.generating,
        "12": chat.weights + small.weights + max(chat.generating, lora),
        "20": 0,
        "21, 22": frozen.weights + max(frozen.generating, soft),
        "30 to 32": 2 * (chat.weights + last_block) + max(chat.generating, lora),
        "30 to 32, with MovieLens": 3 * (chat.weights + last_block) + max(chat.generating, lora),
        "40 to 42": chat.weights + tree + max(chat.generating, lora),
        "51": sum(one.weights for one in {chat, frozen}) + small.weights + last_block + chat.generating,
    }


if __name__ == "__main__":
    small, smol = Model("llama", 49152, 960, 2560, 32, 15, 5, True), Model("llama", 49152, 2048, 8192, 24, 32, 32, True)
    qwen = Model("qwen2", 152064, 3584, 18944, 28, 28, 4, False)
    mistral = Model("mistral", 32000, 4096, 14336, 32, 32, 8, False)
    scales = [peaks(smol, smol, small), peaks(qwen, mistral, small)]
    for lessons in scales[0]:
        print(f"| {lessons} |", *(f"{(scale[lessons] + ALWAYS) / 1e9:.0f} GB |" for scale in scales))
