"""Invocations in the life of a process: Ctrl-C, fork and exit. Each case has an interpreter of its own."""

import os

import pytest
from module_models import run_script, save_all

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and POSIX signals")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_all(tmp_path_factory.mktemp("models"))


@posix_only
def test_ctrl_c_ends_each_wait_but_not_the_invocation(folder):
    script = """
        import os, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        endless = context.invoke(count, [FOREVER, ZERO])
        for wait in (
            endless.wait,
            endless.wait_optional,
            endless.result,
            lambda: context.invoke(count, [THRICE, ZERO], policy=hs.Policy(max_in_flight=1)),
            lambda: context.call(count, [FOREVER, ZERO]),
            lambda: module(FOREVER, ZERO),
        ):
            try:
                # The timer's thread can run only if the wait releases the GIL.
                threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT)).start()
                wait()
            except KeyboardInterrupt:
                print(endless.query_status(), module(THRICE, ZERO)[0].tolist())
    """
    assert run_script(folder, script).splitlines() == 6 * ["False [3.0]"]


@posix_only
def test_ctrl_c_ends_a_registration_and_adds_nothing(folder, smollm2):
    script = f"""
        import os, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        modules = [hs.Module.load({str(smollm2)!r}, name=f"m{{n}}", weights="q4_k") for n in range(20)]
        try:
            threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT)).start()
            context.register_modules(modules)
        except KeyboardInterrupt:
            print(context.lookup_module_by_name("m0"), context.call(count, [THRICE, ZERO])[0].tolist())
    """
    assert run_script(folder, script) == "None [3.0]"


EXITS = {
    "running, queued and dependent": """
        running = [context.invoke(count, [FOREVER.copy(), ZERO.copy()]) for _ in range(40)]
        context.invoke(count, [THRICE, ZERO], dependencies=running)
    """,
    "releasing arguments": """
        for _ in range(2000):
            context.invoke(count, [np.array(20), ZERO.copy()])
    """,
    "releasing arguments that give up the GIL": """
        import time
        class Slow(np.ndarray):
            def __del__(self, sleep=time.sleep):
                sleep(0.001)
        for _ in range(500):
            context.invoke(count, [THRICE, ZERO.view(Slow)])
    """,
    "awaited on a daemon thread": """
        import asyncio, threading
        started = threading.Event()
        async def main():
            while True:
                await asyncio.gather(*(context.invoke(count, [THRICE, ZERO.copy()]) for _ in range(20)))
                started.set()
        threading.Thread(target=lambda: asyncio.run(main()), daemon=True).start()
        started.wait()
    """,
    "in the midst of an await on a daemon thread": """
        import asyncio, threading, time
        started = threading.Event()
        class Loop(asyncio.SelectorEventLoop):
            def create_future(self):
                started.set()
                while True:
                    time.sleep(0.001)
        endless = context.invoke(count, [FOREVER, ZERO])
        threading.Thread(target=Loop().run_until_complete, args=(endless,), daemon=True).start()
        started.wait()
    """,
    "called on daemon threads": """
        import threading
        def call(trips):
            while True:
                module(trips, ZERO)
        for trips in THRICE, FOREVER:
            threading.Thread(target=call, args=(trips,), daemon=True).start()
        module(np.array(100), ZERO)
    """,
}


@pytest.mark.parametrize("case", EXITS)
def test_the_interpreter_exits_cleanly_with_invocations_in_flight(folder, case):
    assert run_script(folder, EXITS[case] + "    print('exiting')") == "exiting"


@posix_only
def test_after_a_fork_idle_objects_work_and_those_in_flight_raise(folder):
    script = """
        import asyncio, os, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        done = context.invoke(count, [THRICE, ZERO])
        done.wait()
        module(THRICE, ZERO)
        busy = hs.Context(hs.Instance())
        busy.register_module(module)
        endless = busy.invoke(count, [FOREVER, ZERO])
        if os.fork() == 0:
            for results in done.result(), module(THRICE, ZERO), asyncio.run(context.invoke(count, [THRICE, ZERO])):
                print(results[0].tolist())
            try:
                endless.wait()
            except RuntimeError as error:
                print("forked" in str(error))
        else:
            print(os.wait()[1], endless.query_status())
    """
    assert run_script(folder, script).splitlines() == ["[3.0]", "[3.0]", "[3.0]", "True", "0 False"]


@posix_only
def test_the_thread_that_forks_answers_signals_in_the_child(folder):
    script = """
        import os, signal, threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        def fork():
            module(THRICE, ZERO)
            if os.fork() == 0:
                signal.signal(signal.SIGALRM, lambda *_: os._exit(7))
                signal.setitimer(signal.ITIMER_REAL, 0.02)
                context.invoke(count, [FOREVER, ZERO]).wait_optional(30)
                os._exit(0)
            print(os.waitstatus_to_exitcode(os.wait()[1]))
        threading.Thread(target=fork).start()
    """
    assert run_script(folder, script) == "7"
