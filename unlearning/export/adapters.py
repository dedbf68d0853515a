"""A language model's LoRA adapters, as the folders that PEFT loads."""

import json

import safetensors.torch

from unlearning.export.files import ADAPTERS
from unlearning.models.forms import Form
from unlearning.models.lora import lora_config
from unlearning.tensors import Tensors, under_prefix


def adapter_files(form: Form, published: Tensors) -> dict[str, bytes]:
    """One folder for each sub-model, or `default` if the model is one."""
    files = {}
    model = form.network.module.get_submodule("model")
    for name, weights in form.voters(published).items():
        of_model = under_prefix(weights, "model.")
        layers = sorted({tensor.partition(".lora_")[0] for tensor in of_model})
        config = lora_config(
            form.recipe,
            layers,
            task_type="CAUSAL_LM",
            base_model_name_or_path=form.recipe.model.removeprefix("hf:"),
            fan_in_fan_out=model.get_submodule(layers[0]).fan_in_fan_out,
            inference_mode=True,
        )
        tensors = {
            f"base_model.model.{key.removesuffix('.default.weight')}.weight": t.cpu().contiguous()
            for key, t in of_model.items()
        }
        text = json.dumps(config.to_dict(), indent=2, sort_keys=True, default=sorted)
        files[f"{ADAPTERS}/{name}/adapter_config.json"] = text.encode()
        files[f"{ADAPTERS}/{name}/adapter_model.safetensors"] = safetensors.torch.save(tensors)
    return files
