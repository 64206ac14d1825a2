"""Writes a numpy array into another process: `write_array.py receive|send HOST PORT`."""

import sys

import numpy as np

import verbsmith

role, host, port = sys.argv[1], sys.argv[2], int(sys.argv[3])
if role == "receive":
    array = np.zeros(1_000_000)
    with verbsmith.listen(host, port) as server, server.accept() as peer:
        peer.send(bytes(peer.expose(array)))
        print(peer.recv().decode(), array.sum())
else:
    with verbsmith.connect(host, port) as peer:
        peer.write(np.arange(1_000_000.0), verbsmith.RemoteSlice.from_bytes(peer.recv()))
        peer.send(b"written, with a sum of")
