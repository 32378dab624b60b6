from bitwarp.ops.sfft import *  # noqa: F403
