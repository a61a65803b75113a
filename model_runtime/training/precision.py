"""Mixed precision on the devices where bfloat16 is faster than float32."""

from collections.abc import Mapping

import torch


def get_half_dtype(device: torch.device) -> torch.dtype | None:
    """Return bfloat16 if it is faster than float32 on `device`, and otherwise None."""
    if device.type == "cuda":
        is_faster = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_faster = device.type == "cpu" and has_fast_bfloat16(torch.cpu.get_capabilities())
    return torch.bfloat16 if is_faster else None


def has_fast_bfloat16(capabilities: Mapping[str, object]) -> bool:
    """Return whether bfloat16 is faster than float32 on a CPU with these `capabilities`.

    It is with AMX, and with AVX-512 BF16 on AMD. Intel's AVX-512 BF16 is slower than float32.
    """
    is_amd = "AMD" in str(capabilities.get("cpu_name"))
    return bool(capabilities.get("amx_bf16") or (is_amd and capabilities.get("avx512_bf16")))


def create_autocast(device: torch.device) -> torch.autocast:
    """Return an autocast context for `device`, which is disabled unless bfloat16 is faster."""
    dtype = get_half_dtype(device)
    return torch.autocast(device.type, dtype, enabled=dtype is not None)
