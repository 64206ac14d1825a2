"""The reference exchange, with a server forked from a client that has already used the device."""

import importlib
import os
import pkgutil
import runpy
import sys

import pyverbs
import verbsmith
from pyverbs.device import Context, get_device_list

# No module may need a newer Python, or a package that the distribution does not ask for.
for package in pyverbs, verbsmith:
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)

example = runpy.run_path(sys.argv[1])
with Context(name=get_device_list()[0].name.decode()) as context:
    assert context.query_device().max_qp > 0
    from_server, to_client = os.pipe()
    server = os.fork()
    if server == 0:
        os.dup2(to_client, sys.stdout.fileno())
        example["serve"]("127.0.0.1", "7471")
        sys.exit()
    os.close(to_client)
    with open(from_server) as said:
        assert said.readline().startswith("listening")
        example["call"]("127.0.0.1", "7471")
        print(said.read())
    assert os.waitpid(server, 0)[1] == 0
print(verbsmith.__version__, "from", verbsmith.__file__)
