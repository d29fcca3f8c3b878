"""A stream reports a kernel as done only once it has ended."""

import pytest

from conftest import needs_cuda

# It lets the kernel behind it start, and only two milliseconds later writes its result.
LATE_WRITER = """
kernel = mx.fast.cuda_kernel("late", ["x"], ["y"], '''
  #if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
  #endif
  for (int i = 0; i < 20; ++i) __nanosleep(100000);
  y[0] = x[0];
''')
for value in range(1, 9):
    (y,) = kernel(
        inputs=[mx.array([value])], output_shapes=[(1,)], output_dtypes=[mx.int32],
        grid=(1, 1, 1), threadgroup=(1, 1, 1),
    )
    assert y.item() == value
"""


@needs_cuda
@pytest.mark.parametrize("from_ptx", ["0", "1"], ids=["machine code", "ptx"])
def test_a_kernel_that_releases_its_dependents_early_is_waited_for(
    run_python, monkeypatch, from_ptx
):
    monkeypatch.setenv("CUDA_FORCE_PTX_JIT", from_ptx)
    run_python(LATE_WRITER)
