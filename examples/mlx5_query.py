"""Opens the first device that is up through mlx5's direct verbs, and prints what only they can tell.

With no mlx5 card, try:  VERBSMITH_DRIVER=soft VERBSMITH_PROFILE=mlx5 python mlx5_query.py
"""

import sys

import pyverbs.enums as e
from pyverbs.device import Context, get_device_list
from pyverbs.providers.mlx5.mlx5dv import Mlx5Context, Mlx5DVContextAttr
from pyverbs.pyverbs_error import PyverbsError


def is_down(name: str) -> bool:
    with Context(name=name) as context:
        return context.query_port(1).state != e.IBV_PORT_ACTIVE


try:
    name = min((device.name.decode() for device in get_device_list()), key=is_down)
    with Mlx5Context(attr=Mlx5DVContextAttr(), name=name) as context:
        print(f"{name}, firmware: {context.query_device().fw_version}")
        print(context.query_mlx5_device())
except PyverbsError as error:
    sys.exit(f"mlx5_query: {error}")
