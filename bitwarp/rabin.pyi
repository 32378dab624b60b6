from bitwarp.ops.rabin import *  # noqa: F403
