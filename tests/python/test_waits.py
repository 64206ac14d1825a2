"""Every wait lets other threads run, times out, answers signals and ends when its object is closed."""

import concurrent.futures
import errno
import pathlib
import signal
import threading

import pytest
from rdma import PATIENCE, until

from pyverbs.pyverbs_error import PyverbsRDMAError

WAITS = {
    "cq event": lambda side, **options: side.channel.get_cq_event(side.cq, **options),
    "async event": lambda side, **options: side.ctx.get_async_event(**options),
}
each_wait = pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)


def until_polling(thread_id):
    channel = pathlib.Path(f"/proc/self/task/{thread_id}/wchan")
    state = pathlib.Path(f"/proc/self/task/{thread_id}/stat")
    # Some kernels hide the wait channel, and then being asleep has to do.
    until(
        lambda: "poll" in channel.read_text() or (channel.read_text() == "0" and ") S " in state.read_text())
    )


@pytest.fixture
def signal_during_wait():
    """Runs a handler in the main thread, by a signal that comes once that thread sleeps."""
    previous = signal.getsignal(signal.SIGUSR1)
    main = threading.main_thread()

    def send():
        until_polling(main.native_id)
        signal.pthread_kill(main.ident, signal.SIGUSR1)

    sender = threading.Thread(target=send)

    def arrange(handler):
        signal.signal(signal.SIGUSR1, handler)
        sender.start()

    yield arrange
    sender.join()
    signal.signal(signal.SIGUSR1, previous)


@each_wait
@pytest.mark.parametrize("timeout", [0, 0.01, -1])
def test_timeout(make_side, wait, timeout):
    with pytest.raises(TimeoutError) as caught:
        wait(make_side(), timeout=timeout)
    assert isinstance(caught.value, PyverbsRDMAError)
    assert caught.value.error_code == errno.ETIMEDOUT


@pytest.mark.parametrize(
    ("wait", "closed"),
    [("cq event", "cq"), ("cq event", "channel"), ("cq event", "ctx"), ("async event", "ctx")],
)
def test_close_cancels_a_wait_in_another_thread(make_side, wait, closed):
    side = make_side()
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        thread_id = pool.submit(threading.get_native_id).result()
        waiting = pool.submit(WAITS[wait], side, timeout=PATIENCE)
        until(waiting.running)
        until_polling(thread_id)
        getattr(side, closed).close()
        assert waiting.exception().error_code == errno.ECANCELED


@each_wait
def test_ctrl_c_ends_a_wait(make_side, signal_during_wait, wait):
    side = make_side()
    with pytest.raises(KeyboardInterrupt) as caught:
        signal_during_wait(signal.default_int_handler)
        wait(side, timeout=PATIENCE)
    assert caught.value.__context__ is None


def test_wait_goes_on_after_a_handler_returns(pair, signal_during_wait):
    sender, receiver = pair
    receiver.post_recv()
    receiver.cq.req_notify()
    signal_during_wait(lambda *_: sender.send(b"x"))
    receiver.channel.get_cq_event(receiver.cq, timeout=PATIENCE)
    assert receiver.cq.poll()[0] == 1


def test_a_crowd_of_waiters_needs_no_descriptor_each(make_side):
    side, codes = make_side(), []

    def wait():
        try:
            side.ctx.get_async_event(timeout=PATIENCE)
        except PyverbsRDMAError as error:
            codes.append(error.error_code)

    def descriptors():
        return len(list(pathlib.Path("/proc/self/fd").iterdir()))

    before = descriptors()
    threads = [threading.Thread(target=wait) for _ in range(20)]
    for thread in threads:
        thread.start()
        until_polling(thread.native_id)
    used = descriptors() - before
    side.ctx.close()
    for thread in threads:
        thread.join()
    assert used <= 1
    assert codes == [errno.ECANCELED] * len(threads)
