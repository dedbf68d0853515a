"""Real architectures at a small size, saved as the Hugging Face hub has them."""

import safetensors.torch
import timm
import tokenizers
import torch
import transformers


def vision_model(folder, kind="vit", dtype=torch.float32, seed=0):
    config = transformers.AutoConfig.for_model(
        kind,
        image_size=16,
        patch_size=4,
        hidden_size=32,
        num_hidden_layers=3,
        num_attention_heads=2,
        intermediate_size=64,
    )
    torch.manual_seed(seed)
    transformers.AutoModel.from_config(config).to(dtype).save_pretrained(folder)
    return f"hf:{folder}"


def text_model(folder, dtype=torch.float32, seed=0):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "red", "blue", "and", "grey"]
    config = transformers.BertConfig(
        vocab_size=len(words), hidden_size=16, num_hidden_layers=0, num_attention_heads=1
    )
    torch.manual_seed(seed)
    model = transformers.BertModel(config).requires_grad_(False)
    for name in ("word", "position", "token_type"):  # so that only the colours count
        getattr(model.embeddings, f"{name}_embeddings").weight.zero_()
    model.embeddings.word_embeddings.weight[5:7] = torch.randn(2, 16)
    model.to(dtype).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(words))
    return str(folder)


def timm_weights(folder, name="resnet10t"):
    torch.manual_seed(0)
    safetensors.torch.save_model(timm.create_model(name), path := str(folder / "timm.safetensors"))
    return path


def _tokenizer(folder, **special):
    """A byte is a token, so that no vocabulary has to be learnt."""
    alphabet = [*special.values(), *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    vocabulary = {token: number for number, token in enumerate(dict.fromkeys(alphabet))}
    bytewise = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    bytewise.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    bytewise.decoder = tokenizers.decoders.ByteLevel()
    transformers.PreTrainedTokenizerFast(tokenizer_object=bytewise, **special).save_pretrained(
        folder
    )
    return len(vocabulary)


def token_model(folder, kind="gpt2", dtype=torch.float32):
    """`gpt2` and `llama` are language models, and `bert` is an encoder."""
    causal = kind != "bert"
    special = {"eos_token": "<|end|>"} | ({"bos_token": "<s>"} if kind == "llama" else {})
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=_tokenizer(folder, **special),
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=48,
        initializer_range=0.2,  # or the frozen output layer could make no token likely
        bos_token_id=0,
        eos_token_id=0,
        **({} if kind == "gpt2" else {"intermediate_size": 64}),
    )
    torch.manual_seed(0)
    kind_of_model = transformers.AutoModelForCausalLM if causal else transformers.AutoModel
    kind_of_model.from_config(config).to(dtype).save_pretrained(folder)
    return f"hf:{folder}"
