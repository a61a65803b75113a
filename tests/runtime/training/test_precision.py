import pytest

pytest.importorskip("torch")

from model_runtime.training.precision import has_fast_bfloat16


@pytest.mark.parametrize(
    ("capabilities", "expected"),
    [
        ({"cpu_name": "Intel Xeon", "avx512_bf16": True, "amx_bf16": False}, False),
        ({"cpu_name": "Intel Xeon", "avx512_bf16": True, "amx_bf16": True}, True),
        ({"cpu_name": "AMD EPYC 9R14", "avx512_bf16": True}, True),
        ({"cpu_name": "AMD EPYC 7R13", "avx512_bf16": False}, False),
    ],
)
def test_has_fast_bfloat16_needs_amx_or_amd(capabilities, expected):
    assert has_fast_bfloat16(capabilities) is expected
