"""What an encoder computes in."""

from collections.abc import Mapping

import torch

DTYPES: Mapping[str, torch.dtype] = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def does_bf16(device: torch.device) -> bool:
    """Natively. Emulated, it is many times slower than full precision."""
    if device.type != "cpu":
        asks = getattr(torch.get_device_module(device), "is_bf16_supported", None)
        return bool(asks and asks(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    if capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"):
        # oneDNN takes these products, and ONEDNN_MAX_CPU_ISA may forbid it the instructions.
        return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return bool(capabilities.get("bf16"))
