"""Real architectures at a small size, saved as the Hugging Face hub has them."""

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
