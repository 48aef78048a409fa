"""`quiet_libraries` changes the whole process, and may be used by several threads at once."""

import logging
import sys
import threading
import warnings
from contextlib import contextmanager

from speecheval.console import log, quiet_libraries


@contextmanager
def quiet_in_another_thread():
    entered, may_leave = threading.Event(), threading.Event()

    def stay_quiet():
        with quiet_libraries():
            entered.set()
            may_leave.wait()

    thread = threading.Thread(target=stay_quiet)
    thread.start()
    entered.wait()
    try:
        yield
    finally:
        may_leave.set()
        thread.join()


def process_state():
    return sys.stdout, logging.root.manager.disable, list(warnings.filters)


def test_everything_is_restored_when_the_first_thread_to_enter_leaves_first(capsys):
    before, own = process_state(), quiet_libraries()
    with quiet_in_another_thread():
        own.__enter__()
    print("still hidden")
    own.__exit__(None, None, None)
    after = process_state()
    sys.stdout = before[0]
    logging.disable(before[1])
    assert after == before
    assert capsys.readouterr().out == ""


def test_our_own_warnings_are_not_hidden_with_a_librarys(caplog):
    with quiet_in_another_thread():
        logging.getLogger("some_library").warning("theirs")
        log.warning("ours")
    assert caplog.messages == ["ours"]
