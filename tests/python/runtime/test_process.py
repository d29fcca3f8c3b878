"""Exit, Ctrl-C and fork, with host calls and callbacks under way. Each test is a process."""

import textwrap

import pytest

from conftest import PATIENCE, spelled

ENDINGS = {
    "a host call blocked for ever": "start(lambda: threading.Event().wait())",
    "a host call that runs Python for ever": "start(lambda: sum(1 for _ in itertools.count()))",
    "a host call that keeps dropping the GIL": "start(lambda: any(map(time.sleep, zeros)))",
    "a host call that evaluates": "start(lambda: any(mx.eval(mx.array(i) + 1) for i in zeros))",
    "a host call that waits for an event": "start(mx.Event().synchronize)",
    "many host calls queued": "mx.async_eval([call(lambda: 1) for _ in range(2000)])",
    "a failure that nobody read": "y = call(lambda: 1 / 0); mx.async_eval(y); start(lambda: 1)",
    "a callback pending": "asyncio.run(abandon(held()))",
    "callbacks arriving": "asyncio.run(abandon(*[call(lambda: 1) for _ in range(500)]))",
    "an event never signalled": "mx.async_eval(held())",
    "another thread evaluating": "in_a_daemon(lambda: any(mx.eval(call(int)) for _ in zeros))",
    "a finaliser that runs for ever": "call(Lingering()); entered.wait()",
}


def program(device, body):
    return textwrap.dedent(f"""
        import asyncio, itertools, os, signal, sys, threading, time, warnings

        mx.set_default_device({spelled(device)})
        entered, zeros = threading.Event(), itertools.repeat(0)

        def call(function, stream=None):
            return mx.host_call(function, [], [()], [mx.int32], stream)[0] + 1

        def start(function):
            y = call(lambda: entered.set() or function())
            mx.async_eval(y)
            entered.wait()
            return y

        def held(gate=mx.Event()):
            stream = mx.new_stream(mx.default_device())
            gate.wait(1, stream)
            return mx.add(mx.array(1), 1, stream=stream)

        def in_a_daemon(function):
            threading.Thread(target=lambda: entered.set() or function(), daemon=True).start()
            entered.wait()

        async def abandon(*arrays):
            tasks = [asyncio.create_task(mx.ready(y)) for y in arrays]
            await asyncio.sleep(0)

        class Lingering:
            __call__ = int

            def __del__(self):
                entered.set()
                any(map(time.sleep, zeros))

        def raises(function, words):
            try:
                function()
            except RuntimeError as error:
                assert words in str(error), error
            else:
                sys.exit("It returned.")

        def in_a_child(function):
            warnings.simplefilter("ignore", DeprecationWarning)
            if (child := os.fork()) == 0:
                signal.alarm({PATIENCE})
                function()
                sys.exit()
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            assert code == 0, code
    """) + textwrap.dedent(body)


@pytest.mark.parametrize("ending", ENDINGS)
def test_exit_is_prompt_and_clean_with(device, run_python, ending):
    assert run_python(program(device, ENDINGS[ending])).stderr == ""


def test_an_exit_function_may_make_host_calls(device, run_python):
    done = run_python(program(device, "import atexit; atexit.register(lambda: print(call(int)))"))
    assert (done.stdout, done.stderr) == ("array(1, dtype=int32)\n", "")


@pytest.mark.parametrize("wait", ["y.item()", "asyncio.run(mx.ready(y))"])
def test_ctrl_c_ends_the_wait_for_a_host_call_and_not_the_call(device, run_python, wait):
    body = f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        resumed = threading.Event()
        y = call(lambda: os.kill(os.getpid(), signal.SIGINT) or resumed.wait())
        try:
            {wait}
        except KeyboardInterrupt:
            resumed.set()
        assert y.item() == 2
    """
    assert run_python(program(device, body)).stderr == ""


def test_after_a_fork_cpu_streams_host_calls_and_asyncio_work_in_the_child(device, run_python):
    body = """
        import weakref

        old = mx.new_stream(mx.cpu)
        x = mx.add(mx.arange(4), call(int, old), stream=old)
        asyncio.run(mx.ready(x))
        lazy = mx.multiply(x, 2, stream=old)

        def use():
            for stream in (old, mx.cpu, mx.new_stream(mx.cpu)):
                with mx.stream(stream):
                    function, released = lambda: 2, threading.Event()
                    weakref.finalize(function, released.set)
                    y = (lazy + call(function)).sum()
                    del function
                    asyncio.run(mx.ready(y))
                    assert y.item() == 32
                    released.wait()

        in_a_child(use)
        use()
    """
    assert run_python(program(device, body)).stderr == ""


def test_after_a_fork_during_a_threaded_product_cpu_streams_work_in_the_child(device, run_python):
    body = """
        mx.eval(mx.arange(4) + 1)
        mx.set_default_device(mx.cpu)
        x = mx.ones((512, 512)) / 512
        mx.eval(x)

        def multiply():
            assert abs(mx.exp(x @ x @ x).mean().item() - 1.00196) < 1e-3

        def keep_multiplying():
            while not stop.is_set():
                multiply()

        stop = threading.Event()
        thread = threading.Thread(target=keep_multiplying, daemon=True)
        thread.start()
        for _ in range(10):
            in_a_child(multiply)
        stop.set()
        thread.join()
    """
    assert run_python(program(device, body)).stderr == ""


def test_after_a_fork_the_gpu_raises_a_clear_error(gpu, run_python):
    body = """
        x = mx.arange(300_000) + 1
        mx.eval(x)

        def use():
            raises(lambda: (mx.arange(4) + 1).tolist(), "fork")
            raises(x.tolist, "fork")
            raises(lambda: mx.sum(x, stream=mx.cpu).item(), "fork")
            assert mx.add(mx.array(1), 1, stream=mx.cpu).item() == 2

        in_a_child(use)
        assert x[-1].item() == 300_000
    """
    assert run_python(program(gpu, body)).stderr == ""


def test_work_pending_at_a_fork_raises_in_the_child_and_goes_on_in_the_parent(device, run_python):
    body = """
        gate, resumed = mx.Event(), threading.Event()
        pending = [held(gate), start(resumed.wait)]
        mx.async_eval(pending)

        def use():
            for y in pending:
                raises(y.item, "fork")
                raises(lambda: mx.add(y, 1, stream=mx.cpu).item(), "fork")
                raises(lambda: asyncio.run(mx.ready(y)), "fork")
            assert mx.add(mx.array(1), 1, stream=mx.cpu).item() == 2

        in_a_child(use)
        gate.signal(1)
        resumed.set()
        assert [y.item() for y in pending] == [2, 2]
    """
    assert run_python(program(device, body)).stderr == ""
