"""An object in a fresh process, so that its CPU time, heap and caches are its own."""

import asyncio
import inspect
import multiprocessing
import os
import time
import traceback
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import uvloop

REPLY_SECONDS, EXIT_SECONDS = 600, 10


class Child:
    """`await child.method(…)` calls the object's method."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, method)

    async def _call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        self._pipe.send((method, args, kwargs))
        return await _reply(self._pipe)


@asynccontextmanager
async def spawned(opener: Callable[..., AbstractAsyncContextManager[Any]], *args: Any) -> AsyncIterator[Child]:
    """The process enters `opener(*args)`, and takes calls for what that yields."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_main, args=(theirs, opener, args), daemon=True)
    process.start()
    theirs.close()
    try:
        await _reply(ours)
        yield Child(ours)
    finally:
        ours.close()
        process.join(EXIT_SECONDS)
        process.kill()
        process.join()


async def in_fresh_process(function: Callable[..., Any], *args: Any) -> Any:
    async with spawned(nullcontext, function) as child:
        return await child._call("__call__", *args)


async def invoke(target: object, method: str, *args: Any, **kwargs: Any) -> Any:
    result = getattr(target, method)(*args, **kwargs)
    return await result if inspect.isawaitable(result) else result


async def until(condition: Callable[[], object]) -> None:
    """Polls ever more seldom, so as to add only about 1% to the CPU time or the wall time being measured."""
    started = time.perf_counter()
    while not condition():
        await asyncio.sleep(max(0.005, (time.perf_counter() - started) / 50))


async def _reply(pipe: Connection) -> Any:
    async with asyncio.timeout(REPLY_SECONDS):
        result, failure = await _receive(pipe)
    if failure:
        raise RuntimeError(f"a benchmark's process failed:\n{failure}")
    return result


async def _receive(pipe: Connection) -> Any:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(pipe.fileno(), readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(pipe.fileno())
    os.set_blocking(pipe.fileno(), True)  # uvloop has made it non-blocking
    return pipe.recv()


def _main(pipe: Connection, opener: Callable[..., AbstractAsyncContextManager[Any]], args: tuple[Any, ...]) -> None:
    async def serve() -> None:
        async with opener(*args) as target:
            pipe.send((None, None))
            with suppress(EOFError):
                while True:
                    method, call_args, kwargs = await _receive(pipe)
                    try:
                        pipe.send((await invoke(target, method, *call_args, **kwargs), None))
                    except Exception:
                        pipe.send((None, traceback.format_exc()))

    uvloop.run(serve())
