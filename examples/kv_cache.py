"""Hands a paged KV cache from a prefill server to a decoder: `kv_cache.py prefill|decode HOST PORT`.

The decoder exposes its whole cache once. For each request it picks free blocks, and sends their numbers. The
server writes the request's blocks of all layers into them with one call, whose notice says that they came.
"""

import asyncio
import json
import sys

import numpy as np
from numpy.typing import NDArray

import verbsmith
from verbsmith import aio

LAYERS, BLOCKS, TOKENS_A_BLOCK, WIDTH = 8, 256, 16, 128
SHAPE = (LAYERS, 2, BLOCKS, TOKENS_A_BLOCK, WIDTH)  # the 2 is for keys and values
BLOCK_BYTES = TOKENS_A_BLOCK * WIDTH * np.dtype(np.float16).itemsize


def offsets_of(blocks: list[int]) -> NDArray[np.int64]:
    """Where those blocks begin in the cache, for the keys and the values of every layer."""
    if not all(0 <= block < BLOCKS for block in blocks):
        raise ValueError(f"there is no such block among {blocks}")
    return (np.arange(LAYERS * 2)[:, None] * BLOCKS + np.array(blocks, np.int64)).ravel() * BLOCK_BYTES


def prefill(prompt: int, count: int) -> NDArray[np.float16]:
    """Stands for the model."""
    return np.random.default_rng(prompt).random((LAYERS, 2, count, TOKENS_A_BLOCK, WIDTH)).astype(np.float16)


async def serve_decoder(peer: aio.Peer) -> None:
    cache = np.zeros(SHAPE, np.float16)
    # With a GPU, pass the descriptor of its dma-buf to register() here, and to expose() in the decoder.
    region = peer.register(cache)
    remote = verbsmith.RemoteSlice.from_bytes(await peer.recv())
    async for message in peer:
        request = json.loads(message)
        ours = np.random.default_rng().choice(BLOCKS, len(request["blocks"]), replace=False).tolist()
        cache[:, :, ours] = prefill(request["prompt"], len(ours))
        notice = str(request["prompt"]).encode()
        await peer.write_many(
            region, remote, offsets_of(ours), offsets_of(request["blocks"]), BLOCK_BYTES, notice
        )
        # Now our blocks are free again. After a timeout they would not be, until the connection is closed.


async def serve(host: str, port: int) -> None:
    async def outlive(peer: aio.Peer) -> None:
        try:
            async with peer:
                await serve_decoder(peer)
        except (OSError, ValueError, KeyError, TypeError) as error:
            print(f"dropped a decoder: {error}", file=sys.stderr, flush=True)

    tasks = set()
    async with await aio.listen(host, port) as server:
        print(f"listening on {host}:{server.port}", flush=True)
        async for peer in server:
            tasks.add(task := asyncio.create_task(outlive(peer)))
            task.add_done_callback(tasks.discard)


def decode(host: str, port: int) -> None:
    cache = np.zeros(SHAPE, np.float16)
    free = np.random.default_rng().permutation(BLOCKS).tolist()
    waiting = {prompt: [free.pop() for _ in range(count)] for prompt, count in enumerate((20, 3, 9))}
    with verbsmith.connect(host, port, timeout=30) as peer:
        peer.send(bytes(peer.expose(cache)))
        for prompt, blocks in waiting.items():
            peer.send(json.dumps({"prompt": prompt, "blocks": blocks}).encode())
        while waiting:
            # The server may write a request's blocks until its notice comes, or the connection is closed.
            prompt = int(peer.recv(timeout=30))
            blocks = waiting.pop(prompt)
            if not np.array_equal(cache[:, :, blocks], prefill(prompt, len(blocks))):
                sys.exit(f"prompt {prompt} has the wrong cache")
            print(f"prompt {prompt}: {len(blocks)} blocks in {LAYERS} layers, checked")


if __name__ == "__main__":
    if len(sys.argv) != 4 or sys.argv[1] not in ("prefill", "decode"):
        sys.exit("usage: kv_cache.py prefill|decode HOST PORT")
    if sys.argv[1] == "prefill":
        asyncio.run(serve(sys.argv[2], int(sys.argv[3])))
    else:
        decode(sys.argv[2], int(sys.argv[3]))
