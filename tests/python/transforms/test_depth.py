"""However deep a program nests, it gets an answer or a RecursionError, and never a crash."""

import pytest

WRAPPERS = ["mx.grad", "mx.compile", "mx.checkpoint", "mx.custom_function"]


@pytest.mark.parametrize("stack_bytes", [256 << 10, 8 << 20])
def test_too_many_nested_transforms_are_a_recursion_error(run_python, stack_bytes):
    done = run_python(f"""
        import threading

        def nest():
            for wrap in [{", ".join(WRAPPERS)}]:
                f = lambda x: x * x
                for _ in range(20_000):
                    f = wrap(f)
                for use in (lambda: f(mx.array(1.0)), lambda: f.__name__):
                    try:
                        use()
                    except RecursionError:
                        print("too deep")
                del f

        threading.stack_size({stack_bytes})
        thread = threading.Thread(target=nest)
        thread.start()
        thread.join()
    """)
    assert done.stdout.count("too deep") == 2 * len(WRAPPERS), done.stderr
