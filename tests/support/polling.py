import asyncio
import inspect
import time


async def eventually(fn, timeout=30):
    """Call `fn` (sync or async) until it gives a truthy value, and return that value."""
    deadline = time.monotonic() + timeout
    while True:
        value = fn()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        if time.monotonic() > deadline:
            code = getattr(fn, "__code__", None)
            where = f"{code.co_filename}:{code.co_firstlineno}" if code else repr(fn)
            raise AssertionError(f"{where} still gave {value!r} after {timeout} s")
        await asyncio.sleep(0.02)
