"""The constants of librdmacm, under the module name that pyverbs had until release 58."""

from pyverbs.librdmacm_enums import *  # noqa: F403
