import asyncio
from functools import partial

from sidecar.resources.shared_timer import SharedTimer
from tests.support.waiting import wait_until


async def test_each_callback_runs_once_in_order_unless_it_was_discarded():
    timer, ran = SharedTimer(), []
    first, second, third = (partial(ran.append, number) for number in range(3))
    for callback in (first, second, second):
        timer.add(callback, 0)
    timer.add(third, 0.01)
    timer.discard(first)

    await wait_until(lambda: 2 in ran)

    assert ran == [1, 2]


async def test_a_callback_that_fails_does_not_stop_the_others():
    timer, errors, has_run = SharedTimer(), [], asyncio.Event()
    asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context["exception"]))
    timer.add(lambda: 1 / 0, 0)
    timer.add(has_run.set, 0)

    await wait_until(has_run.is_set)

    assert [type(error) for error in errors] == [ZeroDivisionError]
