"""Times zoo.py's step of LoRA in transformers with peft, and prints its figures as JSON.

The model has the same shapes and random weights. Those and the adapters are bfloat16.
"""

import argparse
import importlib
import json
import math
import time
from typing import Any

from benchmarks.models.published import LORA, MODELS, Settings

WARM_STEPS, TIMED_STEPS = 3, 4


def adapted_model(config: Settings, device: str) -> Any:
    torch, transformers, peft = map(importlib.import_module, ("torch", "transformers", "peft"))
    with torch.device(device):
        frozen = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(**config), dtype=torch.bfloat16
        )
    adapters = peft.LoraConfig(
        r=LORA.rank, lora_alpha=LORA.rank * LORA.scale, target_modules="all-linear"
    )
    return peft.get_peft_model(frozen, adapters, autocast_adapter_dtype=False).train()


def measure(config: Settings, device: str, *, compiled: bool) -> dict[str, Any]:
    torch = importlib.import_module("torch")
    torch.manual_seed(0)
    model = adapted_model(config, device)
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.Adam(trained, LORA.rate, fused=True)
    text = torch.randint(config["vocab_size"], (LORA.sequences, LORA.length + 1), device=device)

    def loss_of(inputs: Any, targets: Any) -> Any:
        logits = model(input_ids=inputs, use_cache=False).logits
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), targets.flatten())

    function = torch.compile(loss_of) if compiled else loss_of

    def step() -> float:
        loss = function(text[:, :-1], text[:, 1:])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())

    losses = [step() for _ in range(WARM_STEPS)]
    start = time.perf_counter()
    losses += [step() for _ in range(TIMED_STEPS)]
    seconds = (time.perf_counter() - start) / TIMED_STEPS
    if not (all(map(math.isfinite, losses)) and losses[-1] < losses[0]):
        raise AssertionError(f"The losses do not fall: {losses}")
    return {"seconds": seconds, "remark": f"peak {torch.cuda.max_memory_allocated() / 1e9:.1f} GB"}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.zoo_peft", description=__doc__)
    parser.add_argument("side", choices=("torch", "torch.compile"))
    parser.add_argument("model", choices=MODELS)
    arguments = parser.parse_args()
    try:
        if not importlib.import_module("torch").cuda.is_available():
            raise ImportError("it finds no GPU")
        config, compiled = MODELS[arguments.model].config, arguments.side == "torch.compile"
        print(json.dumps({"lora": measure(config, "cuda", compiled=compiled)}))
    except ImportError as error:
        print(json.dumps({"absent": str(error)}))


if __name__ == "__main__":
    main()
