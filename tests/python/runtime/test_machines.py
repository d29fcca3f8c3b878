"""Machines and containers unlike the one that runs the tests."""

import pytest

from libraries import build_library


@pytest.mark.parametrize("setting", ["1", "1,4"])
def test_omp_num_threads_bounds_the_threads_of_cpu_kernels(run_python, monkeypatch, setting):
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    done = run_python("""
        from pathlib import Path
        mx.eval(mx.exp(mx.arange(1 << 22, stream=mx.cpu), stream=mx.cpu))
        names = [task.read_text() for task in Path("/proc/self/task").glob("*/comm")]
        print(mx.device_info(mx.cpu)["threads"], names.count("mlx_like pool\\n"))
    """)
    assert done.stdout == "1 0\n"


# Its float32 product is right only while no other call is under way.
SERIAL_OPENBLAS = """
    #include <sched.h>
    static _Atomic int callers;
    void cblas_sgemm(int order, int ta, int tb, int m, int n, int k, float alpha, float* a, int lda,
                     float* b, int ldb, float beta, float* c, int ldc) {
      const int others = callers++;
      sched_yield();
      for (int i = 0; i < m * n; ++i) c[i / n * ldc + i % n] = k + others;
      --callers;
    }
    int openblas_get_parallel(void) { return 0; }
    int openblas_get_num_threads(void) { return 1; }
    const char* openblas_get_config(void) { return "OpenBLAS 0.3.21 SINGLE_THREADED"; }
    const char* openblas_get_corename(void) { return "Serial"; }
    void cblas_sgemv(void) {} void cblas_dgemm(void) {} void cblas_dgemv(void) {}
    void cblas_cgemm(void) {} void cblas_cgemv(void) {}
"""
# Makes every other OpenBLAS look absent.
HIDING = """
    #define _GNU_SOURCE
    #include <dlfcn.h>
    #include <string.h>
    void* dlopen(const char* file, int flags) {
      void* (*next)(const char*, int) = dlsym(RTLD_NEXT, "dlopen");
      return file && file[0] == '/' && strstr(file, "openblas") ? 0 : next(file, flags);
    }
"""


@pytest.mark.parametrize("is_the_only_one", [False, True])
def test_an_openblas_without_locks_never_has_two_callers(
    run_python, monkeypatch, tmp_path, is_the_only_one
):
    serial = build_library(
        tmp_path / "serial.so", SERIAL_OPENBLAS, "-Wl,-soname,libopenblas.so.0", "-O1"
    )
    hiding = [build_library(tmp_path / "hiding.so", HIDING)] if is_the_only_one else []
    monkeypatch.setenv("LD_PRELOAD", " ".join(map(str, [serial, *hiding])))
    monkeypatch.setenv("MLX_LIKE_BACKEND", "none")
    done = run_python("""
        x = mx.contiguous(mx.ones((4096, 32, 32)) + mx.zeros((4096, 1, 1)))
        print((x @ x == 32).all().item())
    """)
    assert done.stdout == "True\n"
