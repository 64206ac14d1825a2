"""Opens the first device through mlx5's direct verbs, and prints what only they can tell.

With no mlx5 card, try:  VERBSMITH_DRIVER=soft VERBSMITH_PROFILE=mlx5 python mlx5_query.py
"""

import sys

from pyverbs.device import get_device_list
from pyverbs.providers.mlx5.mlx5dv import Mlx5Context, Mlx5DVContextAttr
from pyverbs.pyverbs_error import PyverbsError

try:
    name = get_device_list()[0].name.decode()
    with Mlx5Context(attr=Mlx5DVContextAttr(), name=name) as context:
        print(f"{name}, firmware: {context.query_device().fw_version}")
        print(context.query_mlx5_device())
except PyverbsError as error:
    sys.exit(f"mlx5_query: {error}")
