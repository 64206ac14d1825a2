"""Returns each message to its sender, for any number of clients in one thread: `echo_server.py HOST PORT`."""

import asyncio
import contextlib
import sys

from verbsmith import aio


async def echo(peer: aio.Peer) -> None:
    async with peer:
        try:
            async for message in peer:
                await peer.send(message)
        except ConnectionError as error:
            print(error, file=sys.stderr)


async def main(host: str, port: int) -> None:
    tasks = set()  # the loop alone would not keep them alive
    async with await aio.listen(host, port) as server:
        print("listening on port", server.port, flush=True)
        async for peer in server:
            task = asyncio.create_task(echo(peer))
            tasks.add(task)
            task.add_done_callback(tasks.discard)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(main(sys.argv[1], int(sys.argv[2])))
