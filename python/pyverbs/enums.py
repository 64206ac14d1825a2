"""The constants of libibverbs, under the module name that pyverbs had until release 58."""

from pyverbs.libibverbs_enums import *  # noqa: F403
